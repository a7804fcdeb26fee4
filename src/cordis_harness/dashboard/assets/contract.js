// A plugin's tab with one method's terms.

import { get, getContract } from "./api.js";
import { h } from "./dom.js";
import { link } from "./format.js";
import { asText, isObject } from "./json.js";
import { empty, field, select, terms as termList } from "./parts.js";
import { fieldTable, source } from "./schema.js";

const TERMS = {
  version: "Version",
  idempotent: "Idempotent",
  output_format: "Output format",
  context_token_fields: "Context that it gets",
  required_context_fields: "Context that it needs",
  resource_requirements: "Resources",
  data_retention_policy: "Retention",
  compliance_certificates: "Certificates",
};

export const contract = {
  async load(query) {
    const names = (await get("targets", { plugin: query.name })).map(({ method }) => method);
    const method = query.method ?? names[0];
    return {
      names,
      method,
      terms: names.includes(method) && (await getContract(query.name, method)),
    };
  },

  render(page, { name, withheld }, { names, method, terms }) {
    if (!names.length && withheld) return empty("All its tools are withheld");
    if (!names.length)
      return empty("No contract yet", "It shows once the plugin has given a valid one.");
    const options = [...new Set([method, ...names])].sort().map((each) => [each, each]);
    const choose = (chosen) => (location.hash = link("plugins", { name, method: chosen }));
    return h(
      ".padded",
      field("Method", select(options, method, choose)),
      terms ? described(name, method, terms) : empty(`${name} serves no method ${method}`),
    );
  },
};

function described(plugin, method, terms) {
  const schema = (title, normal, given) =>
    h("", h("h3", title), fieldTable(normal, normal), source("JSON Schema", given));
  const inLabel = ([name, label]) => [label, inWords(terms[name])];
  return [
    h("p.description", terms.description || h("span.muted", "No description.")),
    termList(Object.fromEntries(Object.entries(TERMS).map(inLabel))),
    h(
      ".split",
      schema("Input", terms.normal_input, terms.input_schema),
      schema("Output", terms.normal_output, terms.output_schema),
    ),
    h(".actions", h("a.button", { href: link("call", { plugin, method }) }, "Try this method")),
  ];
}

function inWords(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.map(asText).join(", ");
  if (!isObject(value)) return asText(value);
  return Object.entries(value)
    .map(([name, item]) => `${name} ${asText(item)}`)
    .join(", ");
}
