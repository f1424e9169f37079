import { showJob } from "./answer.js";
import { showForm } from "./ask.js";
import { $, el, say } from "./dom.js";
import { showJobs } from "./jobs.js";
import { showModel, showModels } from "./models.js";

let leaving = new AbortController();

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [view, name] = location.hash.slice(1).split("/");
  const views = new Map([["job", showJob], ["jobs", showJobs], ["models", name ? showModel : showModels]]);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.startsWith(`#${views.has(view) ? view : "ask"}`) ? "page" : null;
  }
  for (const image of $("view").querySelectorAll("img")) URL.revokeObjectURL(image.src);
  $("view").replaceChildren();
  $("ask").hidden = $("token").hidden = true;
  $("forget").hidden = !sessionStorage.getItem("token");
  say($("trouble"), "");

  function show(...content) {
    if (signal.aborted) return;
    $("view").replaceChildren(el("div", {}, ...content));
    $("view").querySelector("h1").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  await (views.get(view) ?? showForm)(show, signal, name && decodeURIComponent(name));
}

function useToken(token) {
  token ? sessionStorage.setItem("token", token) : sessionStorage.removeItem("token");
  $("token").reset();
  route();
}

$("token").onsubmit = (event) => {
  event.preventDefault();
  useToken($("token").elements.token.value.trim());
};
$("forget").onclick = () => useToken(null);
addEventListener("hashchange", route);
// Whatever fails anywhere is said at the top of the page.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError") say($("trouble"), event.reason.message);
  $("trouble").scrollIntoView({ block: "nearest" });
});
route();
