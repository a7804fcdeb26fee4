// The pieces that every view is made of.

import { h, island } from "./dom.js";
import { pretty, words } from "./format.js";

const TONES = {
  good: ["READY", "success", "closed"],
  warn: ["DEGRADED", "fallback", "half_open"],
  bad: ["UNHEALTHY", "REJECTED", "error", "open"],
};

export const tone = (state) =>
  Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";
export const badge = (state, text = words(state)) => h("span.badge", { class: tone(state) }, text);
export const json = (value) => h("pre", { tabindex: 0 }, pretty(value));
export const empty = (title, ...advice) => h(".empty", h("strong", title), h("p", advice));
export const field = (label, input, hint) =>
  h("label.field", label, input, hint && h("small", hint));

export function card(title, aside, ...content) {
  return h("section.card", { "data-key": title }, h("header", h("h2", title), aside), content);
}

/** A heading that ends in "#" is a column of numbers. */
export function table(headings, rows) {
  const numeric = headings.map((heading) => (heading.endsWith("#") ? "number" : null));
  const head = headings.map((text, n) => h("th", { class: numeric[n] }, text.replace(/#$/, "")));
  const row = (cells) =>
    h(
      "tr",
      cells.map((cell, n) => h("td", { class: numeric[n] }, [cell])),
    );
  return h(".scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(row))));
}

/** Links that choose among parts of a view: [text, href, isCurrent]. */
export function tabs(label, entries) {
  const tab = ([text, href, current]) => h("a", { href, "aria-current": current && "page" }, text);
  return h("nav.tabs", { "aria-label": label }, entries.map(tab));
}

/** Writes to `search.text`, which the view's `load` reads. */
export function searchBox(label, search, refresh) {
  const oninput = (event) => {
    search.text = event.target.value.trim();
    refresh();
  };
  const attributes = { type: "search", placeholder: label, "aria-label": label, oninput };
  return island(label, () => h("input", { ...attributes, value: search.text }));
}

/** Options are [value, text]. */
export function select(options, chosen, onchange) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", { onchange: (event) => onchange(event.target.value) }, options.map(option));
}

/** A form whose `submit()` gives what to show in `outcome`, and runs once at a time. */
export function form(submit, outcome, ...content) {
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    outcome.replaceChildren(h("p.muted", "Waiting for the gateway…"));
    try {
      outcome.replaceChildren(await submit());
    } catch (error) {
      outcome.replaceChildren(h("p.notice.bad", error.message));
    }
    busy = false;
  }
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey))
      event.currentTarget.requestSubmit();
  }
  return h("form", { onsubmit, onkeydown }, content);
}
