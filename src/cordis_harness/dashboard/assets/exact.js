// Shows a user's text and JSON so that what one reads is what is there.

import { h } from "./dom.js";
import { pretty } from "./json.js";

// What has no shape, passes for a space or turns the text, and marks that pile over other lines.
const UNSEEN =
  /((?:(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]|(?<=\p{M}{3})\p{M})+)/gu;
const STRING = /("[^"\\]*(?:\\.[^"\\]*)*")/;
const NOT_ASCII = /[^\n -~]+/g;
const MOST_MARKED = 100_000; // characters; past it, an element for each part would be too slow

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

/** It is still the same value as JSON, if copied. */
export function json(value) {
  const text = pretty(value);
  const content =
    text.length > MOST_MARKED ? text.replace(UNSEEN, escapes) : parts(text, STRING, visible);
  return h("pre.json", { tabindex: 0 }, content);
}

/** As JSON in which letters that look alike differ, or null if it is all ASCII anyway. */
export function inAscii(value) {
  const text = pretty(value);
  const ascii = text.replace(NOT_ASCII, escapes);
  return ascii === text ? null : ascii;
}
