// A pipeline as columns of nodes, each to the right of all that it waits for.

import { h } from "./dom.js";
import { duration, link, plural, share } from "./format.js";
import { tone } from "./parts.js";
import { usage } from "./usage.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [216, 108, 56, 24];
const ON_A_NODE = ["CPU", "Memory", "GPU"];

export function graph({ nodes }) {
  const places = layOut(nodes);
  const edges = nodes.flatMap((node) => node.after.map((id) => edge(places, id, node)));
  edges.sort((a, b) => a.classList.contains("critical") - b.classList.contains("critical"));
  const extent = (axis) => Math.max(...[...places.values()].map((place) => place[axis]));
  const leaps = edges.some((path) => path.classList.contains("leap"));
  const style = {
    "--width": `${extent("x") + WIDTH}px`,
    "--height": `${extent("y") + HEIGHT + (leaps ? GAP_Y : 0)}px`,
  };
  const boxes = nodes.map((node) => box(node, places.get(node.id)));
  return h(
    ".scroll.canvas",
    h(".graph", { style }, h("svg", { "aria-hidden": "true" }, edges), boxes),
  );
}

/** The nodes come in an order in which each follows all that it waits for. */
function layOut(nodes) {
  const places = new Map();
  const heights = [];
  for (const node of nodes) {
    const column = Math.max(-1, ...node.after.map((id) => places.get(id).column)) + 1;
    const row = heights[column] ?? 0;
    heights[column] = row + 1;
    places.set(node.id, { column, x: column * (WIDTH + GAP_X), y: row * (HEIGHT + GAP_Y) });
  }
  // Centred columns would put nodes in the way of an edge that passes over them.
  const leaps = nodes.some((node) =>
    node.after.some((id) => isLeap(places.get(id), places.get(node.id))),
  );
  const tallest = Math.max(...heights);
  for (const place of leaps ? [] : places.values()) {
    place.y += ((tallest - heights[place.column]) * (HEIGHT + GAP_Y)) / 2;
  }
  return places;
}

const isLeap = (from, to) => to.column - from.column > 1;

function edge(places, id, node) {
  const [from, to] = [places.get(id), places.get(node.id)];
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = (x, y, toY) =>
    `C${x + GAP_X / 2} ${y} ${x + GAP_X / 2} ${toY} ${x + GAP_X - 6} ${toY}`;
  // An edge that passes over a column runs in the gap between rows, not behind a node.
  const leaps = isLeap(from, to);
  const lane = from.y + HEIGHT + GAP_Y / 2;
  const way = leaps
    ? `${bend(x1, y1, lane)}H${x2 - GAP_X}${bend(x2 - GAP_X, lane, y2)}`
    : bend(x1, y1, y2);
  const kind = [leaps && "leap", node.waits_longest_for === id && "critical"]
    .filter(Boolean)
    .join(" ");
  return h("path", { class: kind, d: `M${x1} ${y1}${way}H${x2 - 1}m-5 -4l5 4l-5 4` });
}

function box(node, { x, y }) {
  const href =
    node.plugin &&
    link(
      node.is_pipeline ? "pipelines" : "plugins",
      node.is_pipeline ? { id: node.plugin } : { name: node.plugin, method: node.method },
    );
  const figure = (label, value) => h("span", h("small", label), value);
  const style = {
    "--x": `${x}px`,
    "--y": `${y}px`,
    "--width": `${WIDTH}px`,
    "--height": `${HEIGHT}px`,
  };
  return h(
    "a.node",
    {
      href,
      style,
      class: node.is_bottleneck && "bottleneck",
      "data-key": node.id,
      "data-tip": details(node),
    },
    h(
      ".title",
      h("i.dot", { class: tone(node.status) }),
      h("strong", node.id),
      node.is_bottleneck && h("span.badge.warn", "bottleneck"),
    ),
    h(".subtitle", h(".capability", node.capability), trouble(node)),
    node.after.length > 0 && h("small.after", `After ${node.after.join(", ")}`),
    h(
      ".figures",
      figure("P95", duration(node.p95_ms)),
      usage(node.replicas)
        .filter(({ label }) => ON_A_NODE.includes(label))
        .map(({ label, of }) => figure(label, of(node.replicas))),
    ),
  );
}

function trouble({ calls, errors, fallbacks }) {
  if (errors) return h("span.text-bad", `${share(errors, calls)} failed`);
  return fallbacks > 0 && h("span.text-warn", `${share(fallbacks, calls)} fell back`);
}

function details(node) {
  const figures = (r) => usage([r]).map(({ label, of }) => `${label} ${of([r])}`);
  const replica = (r) => `${r.address}: ${r.status.toLowerCase()}, ${figures(r).join(", ")}`;
  const lines = [
    `${plural(node.calls, "run")}, ${share(node.errors, node.calls)} failed, ${share(node.fallbacks, node.calls)} fell back`,
    node.after.length && `After ${node.after.join(", ")}`,
    node.condition && `If ${node.condition}`,
    node.for_each && `For each of ${node.for_each}`,
    node.fallback && `Falls back to ${node.fallback}`,
    ...node.replicas.slice(0, 8).map(replica),
  ];
  return lines.filter(Boolean).join("\n");
}
