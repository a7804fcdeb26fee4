// Chooses a method or pipeline to try. The link says which, so the form is always that one's.

import { get, getContract } from "./api.js";
import { h } from "./dom.js";
import { link, targetName } from "./format.js";
import { empty, field, select } from "./parts.js";
import { tryForm } from "./try.js";

const linkTo = ({ plugin, method }) => link("call", { plugin, method });
const LINKS = { trace: (id) => link("traces", { id }), run: (id) => link("runs", { id }) };

export const call = {
  title: "Try a call",
  icon: "M7 4v16l13-8z",

  async load({ query }) {
    const targets = await get("targets");
    const chosen = targets.find((target) => linkTo(target) === linkTo(query));
    if (!chosen) return { targets };
    try {
      return { targets, chosen, terms: await getContract(chosen.plugin, chosen.method) };
    } catch (error) {
      return { targets, chosen, error };
    }
  },

  render({ query, redraw }, loaded) {
    if (!loaded.targets.length && !query.plugin)
      return h(".card", empty("Nothing can be called yet", "No plugin has given a contract."));
    const options = loaded.targets.map((each) => [
      linkTo(each),
      targetName(each) + (each.kind === "pipeline" ? " (pipeline)" : ""),
    ]);
    const chooser = select(
      [[link("call"), "Choose one…"], ...options],
      loaded.chosen ? linkTo(loaded.chosen) : link("call"),
      (href) => {
        location.hash = href;
      },
    );
    return [h(".card.padded.chooser", field("Method", chooser)), form(query, loaded, redraw)];
  },
};

function form(query, { chosen, terms, error }, redraw) {
  if (error) return h("p.notice.bad", `Its contract could not be loaded: ${error.message}`);
  if (!chosen) {
    const why = h("a", { href: link("plugins", { name: query.plugin }) }, "See its plugin");
    return query.plugin && h(".card", empty(`${targetName(query)} cannot be called now`, why));
  }
  const tool = {
    id: targetName(chosen),
    description: terms.description,
    idempotent: terms.idempotent,
    input: terms.normal_input,
    output: terms.normal_output,
    root: terms.normal_input,
    example: terms.examples[0],
    context: terms.context_to_give,
    path: "v1/plugins/call",
    names: { plugin: chosen.plugin, method: chosen.method },
  };
  return tryForm(tool, redraw, LINKS);
}
