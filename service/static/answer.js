import { cancel, download, figure, json, untilEnded } from "./api.js";
import { button, el, facts, heading, line, notice, prose, scrolling, table } from "./dom.js";
import { TASKS, count, filesOf, measured, rounded, rowsOf, short, symbol, when } from "./wording.js";

const DOWNLOADS = {
  "plot.pdf": "Figure, PDF", "plot.png": "Figure, PNG", "samples.npz": "Samples, NPZ",
  "rows.csv": "Rows, CSV", "rows.parquet": "Rows, Parquet",
};

export async function showJob(show, signal, id) {
  let job = await json(`jobs/${encodeURIComponent(id)}`, { signal });
  const title = heading(TASKS[job.task], `${filesOf(job.files)} · ${when(job.created_at)}`);
  if (!job.finished_at) {
    const status = el("span", { role: "status" });
    show(title, el("div", { className: "row" }, el("progress"), status, button("Cancel", () => cancel(job))));
    job = await untilEnded(job, signal, (words) => (status.textContent = words));
  }
  const { result } = job;
  if (!result) return show(title, notice(job.error.message, "error"), el("a", { href: "#ask" }, "Ask again"));
  const mock = result.model.physics === "mock";
  const notes = result.notes.filter((note) => !(mock && note.includes("mock")));
  show(
    title,
    mock && notice("This model was trained on mock boxes: it says nothing about real simulations."),
    !result.domain.ok && notice(`This input is outside the model's domain. ${result.domain.reasons.join(" ")}`, "error"),
    el("div", { className: "answer" },
      el("div", { className: "stack" },
        el("section", { className: "card", ariaLabel: "Answer" },
          el("div", { className: "numbers" }, numbers(result)),
          figure(`jobs/${job.id}/plot.png`, `The figure of this answer: ${TASKS[job.task]}, ${rowsOf(result)}`, 0.6),
          notes.map((note) => el("p", { className: "muted" }, note))),
        result.manifold && mostUnusual(result.manifold)),
      el("aside", { className: "stack" }, provenance(result), downloads(job))),
  );
}

function numbers(result) {
  const { posteriors, manifold, domain } = result;
  const number = (name, value, ...below) => el("div", {}, el("small", {}, name), el("b", {}, value), below.map((text) => el("small", {}, text)));
  if (manifold) {
    return [
      number("Median RMSE", short(manifold.rmse_median), `at width ${manifold.k}; mean ${short(manifold.rmse_mean)}`),
      number("That is above", `${manifold.percentile.toFixed(0)}%`, "of the held-out galaxies"),
      number("Galaxies", count(result.answers)),
    ];
  }
  if (!posteriors) {
    const outside = domain.rows_outside ? [`${count(domain.rows_outside)} of them outside the domain`] : [];
    return number("One answer for each of", rowsOf(result), ...outside);
  }
  const medians = measured(posteriors).map(([name, { percentiles, unit }]) => {
    const at = (level) => rounded(percentiles, level);
    return number(symbol(name), `${at(50)} ${unit.replace("1/keV", "keV⁻¹")}`, `68%: ${at(16)} to ${at(84)}`, `95%: ${at(2.5)} to ${at(97.5)}`);
  });
  const { mass } = posteriors;
  return [medians, mass && number("95% lower limit", `> ${short(mass.lower_limit_95)} keV`, `prior alone: >\u00a0${short(mass.prior_lower_limit_95)}\u00a0keV`)];
}

function provenance({ model, input, domain, seed, device, prior }) {
  const known = Object.entries(input.known).map(([name, { value, source }]) =>
    el("div", {}, symbol(name), value === null ? " marginalised" : ` = ${Number(value.toPrecision(4))}, from the ${source}`));
  const verdict = el("span", { className: domain.ok ? "succeeded" : "failed" }, domain.ok ? "No mismatch detected" : "Outside the domain");
  return el("section", { className: "card" }, el("h2", {}, "Behind this answer"), facts({
    Model: el("a", { href: `#models/${model.name}:${model.version}` }, `${model.name}:${model.version}`),
    "Trained on": prose(model.trained_on),
    "Domain check": [verdict, domain.ok && domain.p_value !== null && ` (p = ${domain.p_value.toPrecision(2)})`],
    Input: [`${count(input.rows_used)} of ${count(input.rows)} rows, ${input.physics} physics`, ...known],
    Prior: prior?.replaceAll("_", " "),
    Run: `On ${device}${Number.isSafeInteger(seed) ? `, with seed ${seed}` : ""}`,
  }));
}

function downloads(job) {
  const offer = (text, path, name) => button(text, () => download(path, `${job.task}-${job.id.slice(0, 8)}${name}`), "small");
  const files = Object.keys(DOWNLOADS).filter((name) => job.downloads.includes(name));
  return el("section", { className: "card" }, el("h2", {}, "Download"), el("div", { className: "row" },
    files.map((name) => offer(DOWNLOADS[name], `jobs/${job.id}/${name}`, `-${name}`)),
    offer("Result, JSON", `jobs/${job.id}`, ".json")));
}

function mostUnusual({ most_unusual: galaxies }) {
  const names = Object.keys(galaxies[0]);
  const grid = table(names.map((name) => button(name, () => sortBy(name))), []);
  function sortBy(name) {
    const headings = [...grid.tHead.rows[0].cells], own = headings[names.indexOf(name)];
    const order = own.ariaSort === "descending" ? "ascending" : "descending";
    for (const cell of headings) cell.ariaSort = cell === own ? order : null;
    galaxies.sort((a, b) => (a[name] - b[name]) * (order === "ascending" ? 1 : -1));
    grid.tBodies[0].replaceChildren(...galaxies.map((row) => line(names.map((n) => (n === "id" ? row.id : short(row[n]))))));
  }
  sortBy("rmse");
  return el("section", { className: "card" }, el("h2", {}, "The most unusual galaxies"),
    el("p", { className: "muted" }, "The id is the row in your input, from 0. Masses are in Msun/h and radii in kpc/h. Choose a heading to sort."),
    scrolling(grid, "sortable"));
}
