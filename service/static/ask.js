import { cancel, json, request, untilEnded, upload } from "./api.js";
import { $, el, say } from "./dom.js";
import { filesOf } from "./wording.js";

// The fields that mend an error, by its code. A message also says "give redshift", and the like.
const REMEDIES = {
  physics_needed: "physics", wrong_physics: "physics", wrong_per: "per", missing_properties: "columns",
  missing_column: "columns", wrong_units: "units", unknown_model: "model",
};
const form = $("ask"), fields = form.elements;
let files = [], cards = [], stop = null;

export async function showForm() {
  form.hidden = false;
  cards = await json("models");
  const choices = new Set(cards.map((card) => card.physics).filter((physics) => physics !== "mock"));
  $("physics").replaceChildren(...[...choices].map((value) => el("option", { value })));
  fitToTask();
}

function fitToTask() {
  const task = fields.task.value, model = form.querySelector("[name=model]"), chosen = model.value;
  for (const label of form.querySelectorAll("[data-tasks]")) {
    label.hidden = label.control.disabled = !label.dataset.tasks.includes(task);
  }
  const names = cards.filter((card) => card.task === task).map((card) => card.name);
  model.replaceChildren(model.options[0], ...names.map((name) => el("option", { selected: name === chosen }, name)));
}

function choose(chosen) {
  if (!chosen.length) return;
  files = [...chosen];
  const megabytes = files.reduce((sum, file) => sum + file.size, 0) / 1e6;
  $("chosen").textContent = `${filesOf(files.map((file) => file.name))} (${megabytes.toFixed(megabytes < 1 ? 3 : 1)} MB)`;
}

function bodyOf(chosen) {
  if (chosen.length === 1 && /\.json$/i.test(chosen[0].name)) return chosen[0].text().then((text) => new Blob([text], { type: "application/json" }));
  const body = new FormData();
  for (const file of chosen) body.append("catalog", file);
  return body;
}

function step(words, share) {
  $("step").textContent = words;
  const bar = form.querySelector("progress");
  share === undefined ? bar.removeAttribute("value") : (bar.value = share);
}

function refuse({ code, message }) {
  say($("refusal"), message);
  const asked = [...message.matchAll(/\b[Gg]ive (redshift|box_mpc_h|min_stellar_mass)|needs (omega_[mb]),/g)];
  const names = [REMEDIES[code], ...asked.map((match) => match[1] ?? match[2])];
  const wanted = names.filter(Boolean).map((name) => form.querySelector(`[name=${name}]`));
  for (const field of wanted) {
    field.ariaInvalid = "true";
    field.closest("details")?.setAttribute("open", "");
  }
  (wanted[0] ?? $("send")).focus();
  $("refusal").scrollIntoView({ block: "nearest" });
}

async function send(getFiles, task, options) {
  if (stop) return;
  const { signal } = (stop = new AbortController());
  for (const field of fields) field.ariaInvalid = null;
  say($("refusal"), "");
  [$("actions").hidden, $("working").hidden] = [true, false];
  $("stop").focus();
  let problem;
  try {
    step("Uploading", 0);
    const path = `infer/${task}?${new URLSearchParams(options)}`;
    const progress = ({ loaded, total }) => step(`Uploading: ${Math.round((100 * loaded) / total)}%`, loaded / total);
    const queued = await upload(path, await bodyOf(await getFiles(signal)), signal, progress);
    signal.onabort = () => cancel(queued);
    const job = await untilEnded(queued, signal, step);
    problem = job.error;
    if (job.result && !form.hidden) location.hash = `job/${job.id}`;
  } catch (error) {
    problem = signal.aborted ? { message: "Cancelled." } : error;
  }
  [$("actions").hidden, $("working").hidden, stop] = [false, true, null];
  if (problem?.message) refuse(problem);
}

form.onsubmit = (event) => {
  event.preventDefault();
  if (!files.length) return refuse({ message: "Choose a catalog first, or try the mock box." });
  const options = [...new FormData(form)].filter(([name, value]) => name !== "task" && value.trim());
  send(() => files, fields.task.value, options);
};

// Only a mock model fits the mock box. Any other answers by force, and the answer says so.
$("example").onclick = async () => {
  if (!cards.length) cards = await json("models");
  const task = fields.task.value, named = form.querySelector("[name=model]").value;
  const own = cards.filter((card) => card.task === task && (!named || card.name === named));
  const card = own.find((one) => one.physics === "mock") ?? own.find((one) => one.per === "catalog") ?? own[0];
  const example = async (signal) => [new File([await (await request("example.hdf5", { signal })).blob()], "example_mock_box.hdf5")];
  send(example, task, card ? { model: card.name, force: card.physics !== "mock" } : {});
};

$("stop").onclick = () => stop.abort();
$("files").onchange = ({ target }) => {
  choose(target.files);
  target.value = ""; // So that a file that was mended can be chosen again.
};
form.querySelector(".tasks").onchange = fitToTask;
// A file that missed the box would replace the page, so the whole window takes it.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("drop").classList.toggle("over", type === "dragover");
    if (type !== "drop") return;
    choose(event.dataTransfer.files);
    location.hash = "ask";
  });
}
