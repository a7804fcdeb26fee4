// Reads a schema in the gateway's normal form. `root` is the document that `$ref` points into.

import { h } from "./dom.js";
import { json } from "./exact.js";
import { asText, isObject } from "./json.js";
import { table } from "./parts.js";

const MOST_DEPTH = 4;
const MOST_FIELDS = 200;
const MOST_VALUES = 20;
const BLANKS = { string: "", boolean: false, array: [] };

/** With what its `$ref` and `allOf` bring in. */
function resolve(schema, root, depth = 0) {
  if (!isObject(schema)) return {};
  const { $ref, allOf = [], ...own } = schema;
  if (depth > MOST_DEPTH || !($ref || allOf.length)) return own;
  const parts = [$ref && pointedAt($ref, root), ...allOf].map((p) => resolve(p, root, depth + 1));
  return [...parts, own].reduce((all, part) => ({
    ...all,
    ...part,
    properties: (all.properties || part.properties) && { ...all.properties, ...part.properties },
    required: [...(all.required ?? []), ...(part.required ?? [])],
  }));
}

function pointedAt(reference, root) {
  const steps = reference.split("/").slice(1).map(decodeURIComponent);
  return steps.reduce((at, step) => at?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

const choicesOf = (schema, root) =>
  (schema.anyOf ?? schema.oneOf)?.slice(0, MOST_VALUES).map((choice) => resolve(choice, root));

function typeOf(schema, root, depth = 0) {
  const values = "const" in schema ? [schema.const] : schema.enum;
  if (values) {
    const more = values.length > MOST_VALUES ? [`${values.length - MOST_VALUES} more`] : [];
    return [...values.slice(0, MOST_VALUES).map((v) => JSON.stringify(v)), ...more].join(" | ");
  }
  const inner = (child) => (depth < 2 ? typeOf(child, root, depth + 1) : (child.type ?? "any"));
  const named = (type) =>
    type === "array" && isObject(schema.items)
      ? `array of ${`${inner(resolve(schema.items, root))}`.replace(/.* \| .*/, "($&)")}`
      : type;
  const names = schema.type ? [schema.type].flat().map(named) : choicesOf(schema, root)?.map(inner);
  return [...new Set(names ?? [schema.properties ? "object" : "any"])].join(" | ");
}

/** Its fields, each followed by its own. `within` holds those being listed, as a schema may recur. */
function* fields(schema, root, prefix = "", within = [], isChoice = false) {
  if (within.length > MOST_DEPTH) return;
  for (const [name, child] of Object.entries(schema.properties ?? {})) {
    const own = resolve(child, root);
    const isRequired = !isChoice && schema.required?.includes(name);
    yield { name: prefix + name, own, isRequired, depth: prefix.split(".").length - 1 };
    if (!within.includes(child)) yield* fields(own, root, `${prefix}${name}.`, [...within, child]);
  }
  if (isObject(schema.items) && !within.includes(schema.items)) {
    const items = `${prefix.slice(0, -1)}[].`;
    yield* fields(resolve(schema.items, root), root, items, [...within, schema.items]);
  }
  const choices = choicesOf(schema, root)?.filter(({ type }) => type !== "null") ?? [];
  for (const choice of choices)
    yield* fields(choice, root, prefix, [...within, choice], choices.length > 1);
}

export function fieldTable(schema, root) {
  const rows = [];
  for (const { name, own, isRequired, depth } of fields(resolve(schema, root), root)) {
    if (rows.length === MOST_FIELDS) break;
    const notes = [
      asText(own.description),
      "default" in own && `Default: ${JSON.stringify(own.default)}`,
    ];
    rows.push([
      h(
        ".field-name",
        { style: { "--depth": depth } },
        h("code", name),
        isRequired && h("small.muted", " required"),
      ),
      typeOf(own, root),
      h("span.muted", notes.filter(Boolean).join(" ") || null),
    ]);
  }
  return [
    rows.length > 0 && h(".fields", table(["Field", "Type", "Notes"], rows)),
    rows.length === MOST_FIELDS && h("p.muted", `These are the first ${MOST_FIELDS} fields.`),
  ];
}

export const source = (title, schema) => h("details", h("summary", title), json(schema));

/** A value to start from, with the fields that are required. */
export function sample(given, root, depth = 0) {
  const schema = resolve(given, root);
  const known = [schema.const, schema.default, schema.examples?.[0], schema.enum?.[0]];
  if (known.some((value) => value !== undefined)) return known.find((value) => value !== undefined);
  if (depth > MOST_DEPTH) return null;
  const choices = choicesOf(schema, root);
  if (choices && !schema.properties) return sample(choices[0], root, depth + 1);
  const type = [schema.type].flat()[0];
  if (type === "integer" || type === "number") return schema.minimum ?? 0;
  if (type !== "object" && !schema.properties && depth) return BLANKS[type] ?? null;
  const field = (name) => [name, sample(schema.properties?.[name], root, depth + 1)];
  return Object.fromEntries((schema.required ?? []).map(field));
}
