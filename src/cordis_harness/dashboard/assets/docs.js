// The page `/docs`: the tools in `openapi.json`, for any caller to try.

import { request } from "./api.js";
import { h, update } from "./dom.js";
import { askForKey } from "./keys.js";
import { Search, empty } from "./parts.js";
import { tryForm } from "./try.js";

const MOST_LISTED = 300;
const element = (id) => document.getElementById(id);
const search = new Search();
let spec = null;
let operations = null;
let problem = null;
let latest = 0;

async function load() {
  const turn = ++latest;
  const loaded = await request("GET", "openapi.json").catch((error) => error);
  if (turn !== latest) return;
  [spec, problem] = loaded instanceof Error ? [null, loaded] : [loaded, null];
  operations = Object.entries(spec?.paths ?? {})
    .filter(([, item]) => item.post?.tags)
    .map(([path, item]) => ({ path, ...item.post }));
  draw();
}

function draw() {
  if (!operations) return;
  const name = location.hash.slice(1);
  const current = name ? operations.find((each) => each.operationId === name) : operations[0];
  // Named in the link, so that a change of the list cannot put another tool in its place.
  if (current && !name) history.replaceState(null, "", `#${current.operationId}`);
  update(element("sidebar"), sidebar(current));
  update(element("header"), h("h1", current?.summary ?? "Try a tool"));
  update(element("view"), current ? tryForm(toolOf(current), draw) : h(".card", nothing(name)));
}

function nothing(name) {
  if (problem) return empty(problem.message, h("button.primary", { onclick: load }, "Try again"));
  return empty(name ? `There is no tool ${name} to call now` : "There are no tools to call");
}

function sidebar(current) {
  const wanted = search.text.toLowerCase();
  const matching = operations.filter(({ summary, description }) =>
    `${summary} ${description}`.toLowerCase().includes(wanted),
  );
  const entry = (each) =>
    h(
      "a",
      { href: `#${each.operationId}`, "aria-current": each === current && "page" },
      each.summary,
    );
  const more = matching.length - MOST_LISTED;
  const onclick = async () => (await askForKey()) && load();
  return [
    h(".brand", h("img", { src: "docs/icon.svg", alt: "" }), "Cordis tools"),
    search.box("Filter the tools", draw),
    h("p.muted", { role: "status" }, more > 0 && `Filter to see ${more} more.`),
    h("nav", { "aria-label": "Tools" }, matching.slice(0, MOST_LISTED).map(entry)),
    h("footer", h("button", { onclick }, "Use a key")),
  ];
}

function toolOf(operation) {
  const { schema, examples } = operation.requestBody.content["application/json"];
  return {
    id: operation.operationId,
    description: operation.description,
    idempotent: operation["x-idempotent"],
    input: spec.components.schemas[`${operation.operationId}.input`],
    output: spec.components.schemas[`${operation.operationId}.output`],
    root: spec,
    example: examples?.["1"].value.params,
    context: schema.properties.context.required,
    path: `.${operation.path}`,
    names: {},
  };
}

addEventListener("hashchange", draw);
// The document is too large to poll, so it is read again on a return to the page.
document.addEventListener("visibilitychange", () => document.hidden || problem || load());
load();
