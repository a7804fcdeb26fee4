// The key that requests are sent with, and the prompt for one. The page holds the prompt's words.

const NAME = "cordis.key";
const dialog = document.getElementById("key-prompt");
const outlivesReload = "remember" in dialog.dataset;
let key = outlivesReload ? sessionStorage.getItem(NAME) : null;
let prompting = null;

export const currentKey = () => key;

export function setKey(given) {
  key = given;
  if (!outlivesReload) return;
  if (given === null) sessionStorage.removeItem(NAME);
  else sessionStorage.setItem(NAME, given);
}

/** Resolves to whether a key was given. Requests that fail together share one prompt. */
export function askForKey(reason = "") {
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
      setKey(form.elements.key.value.trim().replace(/[^\x20-\x7e]/g, "?"));
      finish(true);
    };
    dialog.showModal();
  });
  return prompting;
}
