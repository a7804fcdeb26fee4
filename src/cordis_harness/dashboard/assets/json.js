// JSON that may be a user's, with numbers that a double cannot hold.

/** Whether this browser has what `parseExactly` needs. */
export const KEEPS_DIGITS = "rawJSON" in JSON;

/** Like JSON.parse, but a number that would not be written back the same keeps its digits. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export const pretty = (value) => JSON.stringify(value, null, 2);
export const isObject = (value) =>
  typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;

/** Text as it is, and any other value as JSON. */
export const asText = (value) =>
  value == null ? "" : typeof value === "string" ? value : JSON.stringify(value);
