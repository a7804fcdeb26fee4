// The body of a call's answer, with its error and what to do about it.

import { h } from "./dom.js";
import { json, visible } from "./exact.js";

export function answer(body) {
  const { meta, error } = body ?? {};
  return [
    error && failure(error),
    meta?.contract_violation && h("p.notice.warn", visible(meta.contract_violation)),
    json(body),
  ];
}

function failure({ message, data: { kind, url, suggestion, maybe_executed } = {} }) {
  const canConnect = kind === "auth_required" && /^https?:\/\//.test(url);
  return h(
    "p.notice",
    { class: canConnect ? "warn" : "bad" },
    visible(message),
    canConnect &&
      h(
        "small",
        h("a", { href: url, target: "_blank", rel: "noreferrer" }, "Connect the account"),
        ", then send the call again.",
      ),
    suggestion && h("small", "Suggestion: ", visible(suggestion)),
    maybe_executed && h("small", "It may have run, in whole or in part."),
  );
}
