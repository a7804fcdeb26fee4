import { get } from "./api.js";
import { h } from "./dom.js";
import { errorShare } from "./errors.js";
import { duration, link, plural, time } from "./format.js";
import { graph } from "./graph.js";
import { card, empty, steady, tabs, tone } from "./parts.js";
import { traceById } from "./traces.js";
import { waterfall } from "./waterfall.js";

export const pipelines = {
  title: "Pipelines",
  icon: "M3 9h5v6H3zM16 3h5v6h-5zM16 15h5v6h-5zM8 12h4M16 6h-4v12h4",
  hasRange: true,

  async load({ query, range, state }) {
    const id = query.id ?? state.pipelines[0]?.id;
    if (!id) return null;
    const pipeline = await get("pipeline", { id, range });
    const run = query.run ? await traceById(query.trace, query.run) : pipeline.latest_run;
    return { pipeline, run };
  },

  render({ state, query }, loaded) {
    if (!loaded) {
      return h(
        ".card",
        empty(
          "No pipelines yet",
          "List their files under ",
          h("code", "pipelines:"),
          " and reload the gateway.",
        ),
      );
    }
    const { pipeline, run } = loaded;
    const { id, calls, p95_ms, description, faults } = pipeline;
    const failed = errorShare(pipeline, { plugin: id });
    const figures = calls
      ? [`${plural(calls, "run")} · P95 ${duration(p95_ms)} · `, failed, " failed"]
      : "No run has ended in this time range";
    const tryIt = h("a", { href: link("call", { plugin: id, method: id }) }, "Try a run");
    return [
      state.pipelines.length > 1 &&
        tabs(
          "Pipelines",
          state.pipelines.map((each) => [
            each.id,
            link("pipelines", { id: each.id }),
            each.id === id,
          ]),
        ),
      faults.map((fault) => h("p.notice.bad", `It cannot run: ${fault}`)),
      card(
        id,
        h(".tools", h("span.muted", figures), tryIt),
        description ? h("p.lead", description) : null,
        graph(pipeline),
      ),
      card(
        "Recent runs",
        pipeline.runs.length > 0 && runs(pipeline, query.run),
        runDetails(run, query),
      ),
    ];
  },
};

function runs({ id, runs }, chosen) {
  const entry = ({ trace_id, span_id, status, time: ended }) => [
    [h("i.dot", { class: tone(status), role: "img", "aria-label": status }), time(ended)],
    link("pipelines", { id, trace: trace_id, run: span_id }),
    span_id === chosen,
  ];
  return steady(tabs("Runs", [["Latest", link("pipelines", { id }), !chosen], ...runs.map(entry)]));
}

function runDetails(run, query) {
  if (run) return waterfall(run);
  if (!query.run) return empty("It has not run yet");
  const audited = h("a", { href: link("traces", { id: query.trace }) }, "Find it in the audit log");
  return empty("This run is no longer kept", query.trace && audited);
}
