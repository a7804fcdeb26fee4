// P95 by method and time. The scale is fixed, so a colour means the same on every day.

import { h } from "./dom.js";
import { errorShare } from "./errors.js";
import { count, duration, link, plural, targetName, time } from "./format.js";

const STEPS_MS = [10, 30, 100, 300, 1000, 3000];

const heat = (ms) => `heat${STEPS_MS.filter((step) => ms >= step).length}`;
const startOf = (window, column) => (window.starts_at + column * window.step_s) * 1000;

export function legend() {
  const swatch = (kind, text) => h("span", h("i", { class: kind }), text);
  const step = (ms) => swatch(heat(ms), ms ? `${duration(ms)}+` : `<${duration(STEPS_MS[0])}`);
  return h(".legend", [0, ...STEPS_MS].map(step), swatch("has-errors", "errors"));
}

export function heatmap(window, methods) {
  const ticks = [0, 6, 12, 18, 24].map((column) => h("span", time(startOf(window, column))));
  const heading = (text, kind) => h("span", { role: "columnheader", class: kind }, text);
  return h(
    ".scroll",
    h(
      ".heatmap",
      { role: "table", "aria-label": "P95 latency by method" },
      h(
        ".row.head",
        { role: "row" },
        heading("Method"),
        heading(ticks, "ticks"),
        ["P95", "Calls", "Errors"].map((text) => heading(text, "number")),
      ),
      methods.map((method) => row(window, method)),
    ),
  );
}

function row(window, method) {
  const href = link("plugins", { name: method.plugin, method: method.method });
  const figure = (text, kind) => h("span.number", { role: "cell", class: kind }, text);
  const plugin = method.plugin !== method.method && h("span.muted", `${method.plugin} / `);
  return h(
    ".row",
    { role: "row", "data-key": targetName(method) },
    h(
      "span.name",
      { role: "rowheader", title: targetName(method) },
      h("a", { href }, plugin, method.method),
    ),
    h(
      ".cells",
      { role: "cell" },
      method.cells.map((figures, n) => cell(figures, startOf(window, n))),
    ),
    figure(duration(method.p95_ms), "strong"),
    figure(count(method.calls)),
    figure(errorShare(method, { plugin: method.plugin, method: method.method }), "muted"),
  );
}

function cell(figures, start) {
  if (!figures?.calls) return h("i");
  const lines = [
    `${time(start)}  ·  P95 ${duration(figures.p95_ms)}`,
    [
      plural(figures.calls, "call"),
      plural(figures.errors, "error"),
      plural(figures.fallbacks, "fallback"),
    ].join(", "),
  ];
  return h("i", {
    class: `${heat(figures.p95_ms)}${figures.errors ? " has-errors" : ""}`,
    "data-tip": lines.join("\n"),
  });
}
