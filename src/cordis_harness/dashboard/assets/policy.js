// Edits a plugin's runtime overrides. A blank field has none, and shows what applies instead.

import { parseExactly, request } from "./api.js";
import { h } from "./dom.js";
import { field, form, select } from "./parts.js";

const GROUPS = {
  "Time and retries": [
    ["timeout_ms", "Timeout (ms)"],
    ["attempt_timeout_ms", "Timeout of one attempt (ms)"],
    ["retry_count", "Retries"],
  ],
  Breaker: [
    [
      "circuit_breaker.failure_threshold",
      "Failure threshold",
      "Failures in a row, or a ratio below 1",
    ],
    ["circuit_breaker.timeout_ms", "Cooldown (ms)"],
    ["circuit_breaker.key", "Key", "Such as weather.{city}"],
  ],
  Limits: [
    ["max_concurrency", "Calls at once"],
    ["max_queue", "Queue length"],
    ["rate_limit", "Calls a second"],
  ],
  "When it fails": [
    ["on_violation", "On a contract violation", "reject, quarantine or warn"],
    ["fallback", "Fallbacks", 'Such as [{"cache": {}}, "empty"]'],
  ],
  Scaling: [
    ["scaling.min", "Fewest replicas"],
    ["scaling.max", "Most replicas"],
    ["scaling.target_p95_ms", "Target P95 (ms)"],
  ],
};
const TEXT_FIELDS = ["circuit_breaker.key", "on_violation"];

const at = (settings, path) => path.split(".").reduce((value, name) => value?.[name], settings);
const asText = (value) =>
  value == null ? "" : typeof value === "string" ? value : JSON.stringify(value);

export async function policy(plugin) {
  const path = `api/v1/capabilities/${encodeURIComponent(plugin.name)}/config`;
  let config = await request("GET", path);
  let method = "";
  const fields = h("");
  const outcome = h("", { role: "status" });
  const draw = () => fields.replaceChildren(...fieldsets(plugin, config, method));

  async function save() {
    const changed = [...fields.querySelectorAll("input")].filter(
      (input) => input.value.trim() !== input.defaultValue,
    );
    if (!changed.length) return h("p.muted", "Nothing has changed.");
    const patch = asPatch(changed);
    // An override replaces `scaling` as a whole, so the first one starts from the file's.
    if (patch.scaling && !config.overrides.scaling)
      patch.scaling = { ...plugin.scaling, ...patch.scaling };
    config = await request(
      "PATCH",
      path,
      JSON.stringify(method ? { methods: { [method]: patch } } : patch),
    );
    draw();
    return h("p.notice.good", "Saved. It applies now, and after a restart.");
  }

  const scopes = [
    ["", "Every method"],
    ...Object.keys(config.effective).map((name) => [name, name]),
  ];
  const scope = select(scopes, method, (chosen) => {
    method = chosen;
    outcome.replaceChildren();
    draw();
  });
  draw();
  const hint = "Grey values apply now. Type to override one, and empty the field to undo that.";
  const actions = h(".actions.pinned", h("button.primary", "Save changes"), outcome);
  return h(".padded", form(save, outcome, field("Applies to", scope, hint), fields, actions));
}

function fieldsets(plugin, { overrides, effective }, method) {
  const own = method ? overrides.methods?.[method] : overrides;
  const policies = method ? [effective[method]] : Object.values(effective);
  function input([name, label, hint]) {
    const sources = name.startsWith("scaling.") ? [plugin] : policies;
    const applying = [...new Set(sources.map((each) => asText(at(each, name))))];
    const placeholder = applying.length > 1 ? "differs by method" : applying[0];
    return field(
      label,
      h("input", { name, value: asText(at(own, name)), placeholder, autocomplete: "off" }),
      hint,
    );
  }
  return Object.entries(GROUPS)
    .filter(([title]) => title !== "Scaling" || (plugin.is_scalable && !method))
    .map(([title, entries]) => h("fieldset", h("legend", title), entries.map(input)));
}

function asPatch(inputs) {
  const patch = {};
  for (const input of inputs) {
    const [outer, inner] = input.name.split(".");
    const value = valueOf(input);
    patch[outer] = inner ? { ...patch[outer], [inner]: value } : value;
  }
  return patch;
}

function valueOf({ name, value }) {
  const text = value.trim();
  if (!text) return null;
  try {
    return TEXT_FIELDS.includes(name) ? text : parseExactly(text);
  } catch {
    return text; // the gateway says what it wanted instead
  }
}
