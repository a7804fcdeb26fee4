// Lists the tools in openapi.json and calls them. Text from contracts is only ever set as text.

const MOST_LISTED = 300;
const $ = (id) => document.getElementById(id);
let spec = null;
let tools = [];
let current = null;

// A number that JavaScript would round keeps its digits.
function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && JSON.rawJSON && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value);
}
const pretty = (value) => JSON.stringify(value, null, 2);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function request(path, options = {}) {
  const key = $("key").value.trim();
  const headers = { "content-type": "application/json" };
  if (key) headers.authorization = `Bearer ${key}`;
  const response = await fetch(`.${path}`, { ...options, headers });
  return { status: response.status, body: parse(await response.text()) };
}

function resolve(schema) {
  for (let hops = 0; schema?.$ref && hops < 20; hops++) {
    const { $ref, ...own } = schema;
    const steps = $ref.split("/").slice(1).map(decodeURIComponent);
    const found = steps.reduce(
      (node, step) => node?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], spec);
    schema = { ...found, ...own };
  }
  return schema ?? {};
}

function sample(schema, depth = 0) {
  schema = resolve(schema);
  const given = [schema.const, schema.default, schema.examples?.[0], schema.enum?.[0]];
  if (given.some((value) => value !== undefined)) return given.find((value) => value !== undefined);
  const choices = schema.anyOf ?? schema.oneOf;
  if (depth > 4) return null;
  if (choices && !schema.properties) return sample(choices[0], depth + 1);
  const type = [schema.type].flat()[0];
  if (type === "object" || depth === 0) {
    return Object.fromEntries(
      (schema.required ?? []).map((name) => [name, sample(schema.properties?.[name], depth + 1)]));
  }
  const least = schema.minimum ?? 0;
  return { string: "", integer: least, number: least, boolean: false, array: [] }[type] ?? null;
}

function typeOf(schema) {
  const choices = schema.anyOf ?? schema.oneOf;
  const values = schema.enum?.map((value) => JSON.stringify(value));
  const names = values ?? choices?.map((choice) => resolve(choice).type ?? "any");
  return (names ?? [schema.type ?? "any"]).flat().join(" | ");
}

async function load() {
  tools = [];
  let problem = "";
  try {
    const { status, body } = await request("/openapi.json");
    spec = body;
    if (status === 401) problem = $("key").value ? body.error.message : "Enter an API key.";
    else if (status !== 200) problem = body.error.message;
    else {
      tools = Object.entries(spec.paths)
        .filter(([, item]) => item.post.tags)
        .map(([path, item]) => ({ path, ...item.post }));
    }
  } catch (error) {
    problem = `The tools could not be loaded: ${error.message}`;
  }
  show();
  if (!tools.length) $("notice").textContent = problem || "There are no tools to call.";
}

function list() {
  const wanted = $("filter").value.toLowerCase();
  const matching = tools.filter((t) => `${t.summary} ${t.description}`.toLowerCase().includes(wanted));
  $("tools").replaceChildren(...matching.slice(0, MOST_LISTED).map((tool) =>
    element("a", { href: `#${tool.operationId}`, ariaCurrent: tool === current ? "page" : null },
      tool.summary)));
  const more = matching.length - MOST_LISTED;
  $("notice").textContent = more > 0 ? `Filter to see ${more} more.` : "";
}

function show() {
  current = tools.find((tool) => `#${tool.operationId}` === location.hash) ?? tools[0];
  list();
  $("tool").hidden = !current;
  if (!current) return;
  const body = current.requestBody.content["application/json"];
  const input = resolve(body.schema.properties.params);
  $("title").textContent = current.summary;
  $("path").textContent = `POST ${current.path}`;
  $("traits").textContent = current["x-idempotent"] ? "safe to repeat" : "may change things";
  $("description").textContent = current.description;
  $("context-hint").textContent = body.schema.properties.context.description;
  $("fields").hidden = !Object.keys(input.properties ?? {}).length;
  $("fields").tBodies[0].replaceChildren(...Object.entries(input.properties ?? {}).map(([name, own]) => {
    const schema = resolve(own);
    const notes = [input.required?.includes(name) && "Required.", schema.description];
    const cells = [element("code", {}, name), typeOf(schema), notes.filter(Boolean).join(" ")];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  }));
  $("params").value = pretty(body.examples?.["1"].value.params ?? sample(input));
  $("input-schema").textContent = pretty(input);
  $("output-schema").textContent = pretty(spec.components.schemas[`${current.operationId}.output`]);
  report("", "", "");
  showCurl();
}

// As typed, so that nothing is rounded or reordered on the way.
function bodyText() {
  const [params, context] = ["params", "context"].map((id) => $(id).value.trim() || "{}");
  return `{"params": ${params}, "context": ${context}}`;
}

function showCurl() {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const url = new URL(`.${current.path}`, location.href).href;
  const key = $("key").value ? ' -H "Authorization: Bearer $CORDIS_API_KEY"' : "";
  $("curl").textContent = `curl ${quoted(url)}${key} \\\n  --json ${quoted(bodyText())}`;
}

function report(tone, outcome, answer) {
  Object.assign($("outcome"), { className: tone, textContent: outcome });
  $("answer").textContent = answer;
}

async function call() {
  for (const id of ["params", "context"]) {
    try {
      JSON.parse($(id).value.trim() || "{}");
    } catch (error) {
      return report("error", `Not JSON in ${id}: ${error.message}`, "");
    }
  }
  const called = current;
  $("send").disabled = true;
  report("", "Calling…", "");
  try {
    const { status, body } = await request(called.path, { method: "POST", body: bodyText() });
    const outcome = `${status} ${body.error?.data.kind ?? body.meta.status}`;
    if (called === current) report(body.meta.status, outcome, pretty(body));
  } catch (error) {
    report("error", `No answer (${error.message}); the call may have run`, "");
  } finally {
    $("send").disabled = false;
  }
}

for (const [id, action] of [["sign-in", load], ["call", call]]) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
$("filter").addEventListener("input", list);
$("call").addEventListener("input", showCurl);
addEventListener("hashchange", show);
load();
