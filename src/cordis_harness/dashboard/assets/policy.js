// A plugin's tab that edits its runtime overrides. A blank field has none, and shows what applies.

import { NoAnswer, request } from "./api.js";
import { h } from "./dom.js";
import { link } from "./format.js";
import { asText, isObject, parseExactly } from "./json.js";
import { Draft, field, select } from "./parts.js";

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
    ["rate_limit.per_second", "Calls a second"],
    ["rate_limit.burst", "Burst"],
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

const LABELS = new Map(Object.values(GROUPS).flat());

const pathOf = (plugin) => `api/v1/capabilities/${encodeURIComponent(plugin)}/config`;

export const policy = {
  async load(query) {
    return { config: await request("GET", pathOf(query.name)) };
  },

  render({ query: { method = "" }, redraw, refresh }, plugin, { config }) {
    const draft = Draft.of("policy", plugin.name, method);
    const own = method ? config.overrides.methods?.[method] : config.overrides;

    async function save() {
      const changed = [...draft.typed].filter(([name, text]) => text.trim() !== at(own, name));
      if (!changed.length) {
        draft.typed.clear();
        return { isUnchanged: true };
      }
      const patch = asPatch(changed);
      const body = JSON.stringify(method ? { methods: { [method]: patch } } : patch);
      const sent = new Map(draft.typed);
      const { warnings } = await request("PATCH", pathOf(plugin.name), { body });
      await refresh();
      for (const [name, text] of sent) if (draft.typed.get(name) === text) draft.typed.delete(name);
      return { warnings };
    }

    const faults = (draft.outcome?.error?.data?.faults ?? []).map((text) => located(text, method));
    const input = ([name, label, hint]) => {
      const attributes = {
        name,
        value: draft.typed.get(name) ?? at(own, name),
        placeholder: applying(config, method, name),
        autocomplete: "off",
        "aria-invalid": faults.some((fault) => fault.name === name) && "true",
      };
      return field(label, h("input", attributes), hint);
    };
    const fieldsets = Object.entries(GROUPS)
      .filter(([title]) => title !== "Scaling" || (plugin.is_scalable && !method))
      .map(([title, entries]) => h("fieldset", h("legend", title), entries.map(input)));
    const said = h("", { role: "status" }, outcome(draft, faults, method));
    return h(
      ".padded",
      scope(plugin.name, config, method),
      draft.form(save, redraw, fieldsets, h(".actions.pinned", draft.button("Save changes"), said)),
    );
  },
};

function scope(name, config, method) {
  const names = new Set(["", ...Object.keys({ ...config.effective, ...config.overrides.methods })]);
  const options = [...names.add(method)].map((each) => [each, each || "Every method"]);
  const choose = (chosen) => {
    location.hash = link("plugins", { name, method: chosen || null, tab: "policy" });
  };
  const hint = "Grey values apply now. Type to override one, and empty the field to undo that.";
  return field("Applies to", select(options, method, choose), hint);
}

/** A setting as text. A rate limit may be a bare number. */
function at(settings, name) {
  const [outer, inner] = name.split(".");
  const value = settings?.[outer];
  const found = isObject(value) ? value[inner] : !inner || inner === "per_second" ? value : null;
  return asText(found).replace(/^(\d+)\.0$/, "$1");
}

function applying(config, method, name) {
  const policies = method ? [config.effective[method]] : Object.values(config.effective);
  const sources = name.startsWith("scaling.") ? [config] : policies;
  const values = [...new Set(sources.map((each) => at(each, name)))];
  return values.length > 1 ? "differs by method" : values[0];
}

function asPatch(changed) {
  const patch = {};
  for (const [name, text] of changed) {
    const [outer, inner] = name.split(".");
    const value = valueOf(name, text.trim());
    patch[outer] = inner ? { ...patch[outer], [inner]: value } : value;
  }
  return patch;
}

function valueOf(name, text) {
  if (!text) return null;
  try {
    return TEXT_FIELDS.includes(name) ? text : parseExactly(text);
  } catch {
    return text; // the gateway says what it wanted instead
  }
}

/** The gateway's "place: message", with the label of the field in place of the setting's name. */
function located(text, method) {
  const own = method && text.startsWith(`methods.${method}.`);
  const [, name, rest] = text
    .slice(own ? `methods.${method}.`.length : 0)
    .replace(/^(\w+): missing `(\w+)`/, "$1.$2: this is needed too")
    .match(/^([\w.]*)(.*)/s);
  if (!LABELS.has(name)) return { text: text.replace(/^scaling:/, "Scaling:") };
  const item = rest.replace(/^\[(\d+)\]\.?/, (_, index) => `, number ${Number(index) + 1} `);
  return { name, text: LABELS.get(name) + item.replace(" :", ":") };
}

function outcome({ isSending, outcome, typed }, faults, method) {
  if (isSending) return h("p.muted", "Waiting for the gateway…");
  if (!outcome) return null;
  const { error, warnings, isUnchanged } = outcome;
  if (!error && typed.size) return null; // it is not about what has been typed since
  if (isUnchanged) return h("p.muted", "Nothing has changed.");
  if (error instanceof NoAnswer)
    return h("p.notice.warn", `${error.message} The change may have been saved.`);
  if (faults.length)
    return h(
      "p.notice.bad",
      ["Nothing was changed.", ...faults.map(({ text }) => text)].join("\n"),
    );
  if (error) return h("p.notice.bad", error.message);
  return [
    h("p.notice.good", "Saved. It applies now, and after a restart."),
    warnings.map((text) => h("p.notice.warn", located(text, method).text)),
  ];
}
