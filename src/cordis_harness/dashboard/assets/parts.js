// The pieces that every view is made of.

import { h } from "./dom.js";
import { count, words } from "./format.js";

const TONES = {
  good: ["READY", "SUCCESS", "success", "succeeded", "closed"],
  warn: [
    "DEGRADED",
    "FALLBACK",
    "CONTRACT_VIOLATION",
    "fallback",
    "half_open",
    "waiting",
    "WAITING",
  ],
  bad: ["UNHEALTHY", "REJECTED", "ERROR", "REFUSED", "DECLINED", "error", "failed", "open"],
  accent: ["running"],
};

export const tone = (state) =>
  Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";
export const badge = (state, text = words(state)) => h("span.badge", { class: tone(state) }, text);
export const empty = (title, ...advice) => h(".empty", h("strong", title), h("p", advice));
export const field = (label, input, hint) =>
  h("label.field", label, input, hint && h("small", hint));

/** Labels with their values. One with no value is left out. */
export function terms(values) {
  const term = ([label, value]) => (value ? h("", h("dt", label), h("dd", value)) : null);
  return h("dl", Object.entries(values).map(term));
}

export const leftOut = (n, what) => n > 0 && h("p.footnote", `${count(n)} ${what}`);

export function card(title, aside, ...content) {
  return h("section.card", { "data-key": title }, h("header", h("h2", title), aside), content);
}

/**
 * A heading that ends in "#" is a column of numbers. `keys` names the rows, so that each keeps its
 * element as they move. On a phone a row is a block, in which a cell has its heading as a label.
 */
export function table(headings, rows, keys = []) {
  const labels = headings.map((heading) => heading.replace(/#$/, ""));
  const numeric = headings.map((heading) => (heading.endsWith("#") ? "number" : null));
  const head = labels.map((text, n) => h("th", { class: numeric[n] }, text));
  const cell = (content, n) => h("td", { class: numeric[n], "data-label": labels[n] }, [content]);
  const row = (cells, n) => h("tr", { "data-key": keys[n] }, cells.map(cell));
  return h(".scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(row))));
}

/** One figure of each column of the time range. */
export function bars(cells, field, tone) {
  const values = cells.map((cell) => cell?.[field] ?? 0);
  const most = Math.max(...values);
  const bar = (value) =>
    h("i", { class: !value && "none", style: { height: `${value && (100 * value) / most}%` } });
  return h(".bars", { class: tone, "aria-hidden": "true" }, values.map(bar));
}

/** A list that changes quickly. It holds still while the pointer or the keyboard is in it. */
export const steady = (content) => h(".steady", content);

/** Links that choose among parts of a view: [text, href, isCurrent]. */
export function tabs(label, entries) {
  const tab = ([text, href, current]) =>
    h("a", { href, "data-key": href, "aria-current": current && "page" }, text);
  return h("nav.tabs", { "aria-label": label }, entries.map(tab));
}

/** What is typed in a search box: `text` for the view's `load`, and `box()` for its `render`. */
export class Search {
  typed = "";

  get text() {
    return this.typed.trim();
  }

  box(label, onchange) {
    const oninput = (event) => {
      this.typed = event.target.value;
      onchange();
    };
    const attributes = { type: "search", placeholder: label, "aria-label": label, oninput };
    return h("input", { ...attributes, value: this.typed, "data-key": label });
  }
}

/** Options are [value, text]. */
export function select(options, chosen, onchange) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", { onchange: (event) => onchange(event.target.value) }, options.map(option));
}

/** What is typed in one form and what came of sending it. It lasts until the page is reloaded. */
export class Draft {
  static #all = new Map();
  typed = new Map();
  outcome = null;
  isSending = false;

  static of(...names) {
    const key = JSON.stringify(names);
    if (!Draft.#all.has(key)) Draft.#all.set(key, new Draft(key));
    return Draft.#all.get(key);
  }

  constructor(key) {
    this.key = key;
  }

  /** `send()` gives the outcome. If it throws, the outcome is `{error}`. */
  async send(send, redraw) {
    if (this.isSending) return;
    Object.assign(this, { isSending: true, outcome: null });
    redraw();
    this.outcome = await send().catch((error) => ({ error }));
    this.isSending = false;
    redraw();
  }

  form(send, redraw, ...content) {
    const onsubmit = (event) => {
      event.preventDefault();
      this.send(send, redraw);
    };
    const oninput = ({ target }) => {
      if (!target.name) return;
      this.typed.set(target.name, target.value);
      redraw();
    };
    return h("form", { onsubmit, oninput, onkeydown, "data-key": this.key }, content);
  }

  /** With no `action`, it submits its form. */
  button(text, { action, look = "primary" } = {}) {
    // A quick answer may come between the two clicks of a double click.
    const onclick = (event) => {
      if (event.detail > 1) event.preventDefault();
      else action?.();
    };
    return h("button", { onclick, class: look, "aria-disabled": this.isSending && "true" }, text);
  }
}

function onkeydown(event) {
  if (event.key !== "Enter") return;
  const isShortcut = event.ctrlKey || event.metaKey;
  if (isShortcut || (event.repeat && !event.target.matches("textarea"))) event.preventDefault();
  if (isShortcut && !event.repeat) event.currentTarget.requestSubmit();
}
