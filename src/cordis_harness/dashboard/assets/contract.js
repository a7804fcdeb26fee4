// One method's terms, and the table of a schema's fields.

import { get } from "./api.js";
import { h } from "./dom.js";
import { link } from "./format.js";
import { empty, field, json, select, table } from "./parts.js";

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

export async function contract(plugin, chosen) {
  const names = (await get("targets", { plugin })).map(({ method }) => method);
  if (!names.length)
    return empty("No contract yet", "It shows once the plugin has given a valid one.");
  const body = h("");
  async function show(method) {
    const terms = await get("contract", { plugin, method });
    body.replaceChildren(
      h("p.description", terms.description || h("span.muted", "No description.")),
      h(
        "dl",
        Object.entries(TERMS).map(([name, label]) => term(label, terms[name])),
      ),
      h(".split", schema("Input", terms.input_schema), schema("Output", terms.output_schema)),
      h(".actions", h("a.button", { href: link("call", { plugin, method }) }, "Try this method")),
    );
  }
  const first = names.includes(chosen) ? chosen : names[0];
  await show(first);
  return h(
    ".padded",
    field(
      "Method",
      select(
        names.map((name) => [name, name]),
        first,
        show,
      ),
    ),
    body,
  );
}

function term(label, value) {
  const text = inWords(value);
  return text ? h("", h("dt", label), h("dd", text)) : null;
}

function inWords(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.join(", ");
  if (value?.constructor !== Object) return value;
  return Object.entries(value)
    .map(([name, item]) => `${name} ${item?.rawJSON ?? item}`)
    .join(", ");
}

function schema(title, source) {
  const fields = fieldTable(source);
  return h(
    "",
    h("h3", title),
    fields,
    h("details", { open: !fields }, h("summary", "JSON Schema"), json(source)),
  );
}

export function fieldTable({ properties = {}, required = [] }) {
  const row = ([name, { type, description, enum: choices }]) => [
    [h("code", name), required.includes(name) && h("small.muted", " required")],
    choices
      ? choices.map((choice) => JSON.stringify(choice)).join(" | ")
      : [type ?? "see the schema"].flat().join(" | "),
    h("span.muted", description),
  ];
  const rows = Object.entries(properties).map(row);
  const isDescribed = Object.values(properties).some(({ description }) => description);
  return rows.length ? table(["Field", "Type", isDescribed ? "Description" : ""], rows) : null;
}
