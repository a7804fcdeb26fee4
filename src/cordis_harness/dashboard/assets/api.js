// Requests to the gateway. Paths are relative, so that they work under a proxy's prefix.

import { queryString } from "./format.js";
import { parseExactly } from "./json.js";
import { askForKey, currentKey } from "./keys.js";

const TIMEOUT_MS = 15_000;
const RUN_TIMEOUT_MS = 300_000; // a run may be megabytes, and the approver on a phone
const ORIGIN_ADVICE = "If a proxy is in front, have it pass on the Host header, port included.";

export class NeedsKey extends Error {}

/** The gateway's own answer did not arrive, so it may have acted on the request. */
export class NoAnswer extends Error {}

/** The gateway's error, with its `data`. */
export class Refusal extends Error {
  constructor({ message, data = {} }) {
    super(data.header === "Origin" ? `${message}. ${ORIGIN_ADVICE}` : message);
    this.data = data;
  }
}

/** The status and body of a call of a tool, whose own deadline is the only one. */
export const post = (path, body) => exchange("POST", path, { body, isCall: true });

/** The body of a success. All that may be a user's stays exact. */
export async function request(method, path, options = {}) {
  const { status, body } = await exchange(method, path, { timeoutMs: TIMEOUT_MS, ...options });
  if (status !== 200) throw new Refusal(body.error);
  return body;
}

/** The dashboard's data. Its figures are for arithmetic, so they are plain numbers. */
export function get(view, query = {}, options = {}) {
  const path = `api/v1/dashboard/${view}?${queryString(query)}`;
  return request("GET", path, { parse: JSON.parse, ...options });
}

export const getContract = (plugin, method) =>
  get("contract", { plugin, method }, { parse: parseExactly });

export const runPath = (id) => `v1/runs/${encodeURIComponent(id)}`;

/** A function that gives a run's `{stage, body}`, and fetches the body once for each stage. */
export function runReader(id) {
  let known = {};
  return async () => {
    const { stage } = await get("run", { id });
    if (stage !== known.stage)
      known = { stage, body: request("GET", runPath(id), { timeoutMs: RUN_TIMEOUT_MS }) };
    const own = known;
    try {
      return { stage, body: await own.body };
    } catch (error) {
      own.stage = null;
      throw error;
    }
  };
}

async function exchange(method, path, options) {
  for (;;) {
    const key = currentKey();
    const answer = await send(method, path, key, options);
    // Another key changes nothing about the Origin, or about what a tool's policy forbids.
    const isAboutTheKey = !options.isCall && !answer.body?.error?.data?.header;
    if (answer.status !== 401 && !(answer.status === 403 && isAboutTheKey)) return answer;
    if (currentKey() !== key) continue; // a new key was given while this was sent
    const reason = key ? `${answer.body.error.message}.` : "";
    if (!(await askForKey(reason))) throw new NeedsKey("A key is needed. Nothing was done.");
  }
}

async function send(method, path, key, { body, timeoutMs, parse = parseExactly }) {
  const headers = { "content-type": "application/json" };
  if (key) headers.authorization = `Bearer ${key}`;
  const signal = timeoutMs && AbortSignal.timeout(timeoutMs);
  let response, text;
  try {
    response = await fetch(path, { method, body, headers, signal });
    text = await response.text();
  } catch {
    throw new NoAnswer(method === "GET" ? "The gateway cannot be reached." : "No answer came.");
  }
  const foreign = new NoAnswer(`The answer (HTTP ${response.status}) is not from the gateway.`);
  let parsed;
  try {
    parsed = parse(text);
  } catch {
    throw foreign;
  }
  if (!response.ok && typeof parsed?.error?.message !== "string") throw foreign;
  return { status: response.status, body: parsed };
}
