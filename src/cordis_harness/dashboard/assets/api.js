// Requests to the gateway, and the prompt for a key when it wants one.

const KEY = "cordis.key";
const dialog = document.getElementById("key-prompt");
let prompting = null;

export class NeedsKey extends Error {}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** Gives the status and the parsed body of any answer but a refusal of the key. */
export async function send(method, path, body, timeoutMs) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const response = await fetch(path, {
      method,
      body,
      headers: {
        "content-type": "application/json",
        ...(key && { authorization: `Bearer ${key}` }),
      },
      signal: timeoutMs && AbortSignal.timeout(timeoutMs),
    }).catch(() => {
      throw new Error("The gateway cannot be reached.");
    });
    const answer = { status: response.status, body: await bodyOf(response) };
    const keyIsRefused =
      answer.status === 401 || (answer.status === 403 && path.startsWith("api/"));
    if (!keyIsRefused) return answer;
    if (sessionStorage.getItem(KEY) !== key) continue; // a new key was given while this was sent
    const reason = key ? `${answer.body.error?.message ?? "The key was refused"}.` : "";
    if (!(await askForKey(reason))) throw new NeedsKey("An admin key is needed.");
  }
}

export async function request(method, path, body) {
  const answer = await send(method, path, body, 15_000);
  if (answer.status !== 200) throw new Error(answer.body.error?.message ?? `HTTP ${answer.status}`);
  return answer.body;
}

export const get = (view, query = {}) =>
  request("GET", `api/v1/dashboard/${view}?${new URLSearchParams(query)}`);

async function bodyOf(response) {
  try {
    // The dashboard's own figures are for arithmetic; all else may be a user's, and stays exact.
    const isFigures = /\/dashboard\/(?!contract)/.test(response.url);
    return isFigures ? await response.json() : parseExactly(await response.text());
  } catch {
    throw new Error(`The answer (HTTP ${response.status}) is not from the gateway.`);
  }
}

/** Like JSON.parse, but a number that a double cannot hold keeps its digits. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context) => {
    const mayBeRounded = context?.source?.length > 15 || Math.abs(value) === Infinity;
    return typeof value === "number" && context && mayBeRounded
      ? JSON.rawJSON(context.source)
      : value;
  });
}

/** Resolves to whether a key was given. Requests that fail together share one prompt. */
function askForKey(reason) {
  const form = dialog.querySelector("form");
  prompting ??= new Promise((resolve) => {
    const finish = (given) => {
      prompting = dialog.oncancel = null;
      dialog.close();
      form.reset();
      resolve(given);
    };
    document.getElementById("key-reason").textContent = reason;
    form.elements.cancel.onclick = dialog.oncancel = () => finish(false);
    form.onsubmit = (event) => {
      event.preventDefault();
      // A header cannot carry other characters, and such a key would fail every request unsent.
      sessionStorage.setItem(KEY, form.elements.key.value.trim().replace(/[^\x20-\x7e]/g, "?"));
      finish(true);
    };
    dialog.showModal();
  });
  return prompting;
}
