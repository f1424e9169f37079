import { cancel, json, request } from "./api.js";
import { button, el, heading, line, scrolling, table, tag } from "./dom.js";
import { TASKS, filesOf, measured, rounded, rowsOf, short, symbol, when } from "./wording.js";

export async function showJobs(show, signal) {
  const grid = table(["Question", "Input", "Answer", "Sent", ""], []), body = grid.tBodies[0];
  const older = button("Older jobs", () => addPage());
  let cursor = null;

  async function addPage() {
    const page = await json(cursor ? `jobs?cursor=${cursor}` : "jobs", { signal });
    body.append(...page.jobs.map((job) => jobLine(job, signal)));
    older.hidden = !(cursor = page.next);
  }
  await addPage();
  const none = el("p", {}, "There are none yet. ", el("a", { href: "#ask" }, "Ask a question"), ".");
  show(
    heading("Jobs", "Yours, newest first."),
    el("div", { className: "card jobs" }, body.rows.length ? scrolling(grid) : none),
    el("div", { className: "row" }, older),
  );
}

function jobLine(job, signal) {
  const row = el("tr"), action = button("", act, "quiet");
  function draw() {
    const input = el("td", { className: "name", title: filesOf(job.files) }, filesOf(job.files));
    const link = el("a", { href: `#job/${job.id}` }, TASKS[job.task]);
    const focused = document.activeElement === action;
    action.textContent = job.finished_at ? "Delete" : "Cancel";
    row.replaceChildren(...line([link, input, outcome(job), when(job.created_at), action]).cells);
    if (focused) action.focus();
  }
  async function act() {
    if (!job.finished_at) {
      job = await (await cancel(job)).json();
      draw();
    } else if (confirm("Delete this job and its answer?")) {
      await request(`jobs/${job.id}`, { method: "DELETE" });
      (row.nextSibling ?? row.previousSibling)?.querySelector("button").focus();
      row.remove();
    }
  }
  // A browser has six connections to a server, so no line may hold one open.
  async function follow() {
    if (job.finished_at || signal.aborted) return;
    const latest = await json(`jobs/${job.id}`, { signal }).catch(() => job);
    if (latest.status !== job.status && !job.finished_at) {
      job = latest;
      draw();
    }
    setTimeout(follow, 2000);
  }
  draw();
  setTimeout(follow, 1000);
  return row;
}

function outcome({ status, error, result }) {
  if (!result) {
    const cause = status === "failed" ? `: ${error.code.replaceAll("_", " ")}` : "";
    return el("span", { className: status }, status + cause);
  }
  const { posteriors, manifold } = result, medians = measured(posteriors ?? {});
  const [name, first] = medians.find(([key]) => key === "mass") ?? medians[0] ?? [];
  let words = rowsOf(result);
  if (first) words = [symbol(name), ` = ${rounded(first.percentiles, 50)} ${first.unit}`];
  else if (manifold) words = `median RMSE ${short(manifold.rmse_median)}`;
  else if (posteriors) words = [symbol("mass"), ` > ${short(posteriors.mass.lower_limit_95)} keV (prior ${short(posteriors.mass.prior_lower_limit_95)})`];
  return [words, " ", result.model.physics === "mock" && tag("mock", "warn"), " ", !result.domain.ok && tag("outside the domain", "warn")];
}
