// Shows a user's text and JSON so that what one reads is what is there.

import { h } from "./dom.js";
import { pretty } from "./json.js";

// What has no shape, passes for a space or turns the text, and marks that pile over other lines.
const UNSEEN =
  /((?:(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]|(?<=\p{M}{3})\p{M})+)/gu;
const STRING = /("[^"\\]*(?:\\.[^"\\]*)*")/;
const NOT_ASCII = /[^\n -~]+/g;
const MOST_MARKED = 100_000; // characters; past it, an element for each part would be too slow
// Whole lines where they fit, and never half a character.
const BLOCK = /[^]{1,4000}\n|[^]{1,4000}/gu;

const unitEscape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
const escapes = (text) => text.split("").map(unitEscape).join("");

/** The parts of `text`, with `matched` and `other` applied by turns. `pattern` is one group. */
const parts = (text, pattern, matched, other = (part) => part) =>
  text.split(pattern).map((part, index) => (index % 2 ? matched : other)(part));

/** Its direction does not reach the text around it. */
export const visible = (text) =>
  h(
    "bdi",
    { dir: "ltr" },
    parts(text, UNSEEN, (unseen) => h("mark", escapes(unseen))),
  );

/** As `visible`, where only text will do. */
export const escaped = (text) => text.replace(UNSEEN, escapes);

/** It is still the same value as JSON, if copied. */
export function json(value) {
  const text = pretty(value);
  if (text.length > MOST_MARKED) return plain(escaped(text));
  return h("pre", { tabindex: 0 }, parts(text, STRING, visible));
}

/** A long text is in blocks, of which the browser lays out only those in sight. */
function plain(text) {
  if (text.length <= MOST_MARKED) return h("pre", text);
  const lines = (part) => Math.max(part.split("\n").length - 1, part.length / 100); // a guess
  const block = (part) => h("span", { style: { "--lines": lines(part) } }, part);
  return h("pre.long", { tabindex: 0 }, text.match(BLOCK).map(block));
}

/** Folded, the text in which letters that look alike differ. Nothing if it is all ASCII anyway. */
export function codes(text) {
  const ascii = text.replace(NOT_ASCII, escapes);
  const summary = "Some characters are not ASCII, and may look like others. See their codes";
  return ascii !== text && h("details.codes", h("summary", summary), plain(ascii));
}
