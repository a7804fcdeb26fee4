// The shell: navigation, keys, and the loop that keeps the present view live.

import { NeedsKey, NoAnswer, Refusal, get } from "./api.js";
import { h, update } from "./dom.js";
import { link, time } from "./format.js";
import { currentKey, setKey } from "./keys.js";
import { empty } from "./parts.js";
import { VIEWS } from "./views.js";

const RANGES = { "5m": "5 min", "1h": "1 hour" };
const THEMES = ["auto", "light", "dark"];
const REFRESH_MS = 2000;
const PATIENCE_MS = 2000; // for an update, before the page stops calling itself live
const BAD_LINK = ["not_found", "invalid_request"]; // kinds of refusal

const element = (id) => document.getElementById(id);
const shell = {
  range: "5m",
  paused: false,
  failed: false,
  state: null,
  shown: null, // {hash, view, page, loaded, at}
};
let timer;
let latest = 0;

/** The views that the key may see, each with its name and its key on the keyboard. */
function menu(state = shell.state) {
  return Object.entries(VIEWS)
    .map(([name, view], index) => ({ name, view, key: view.key ?? String(index + 1) }))
    .filter(({ view }) => view.isForApprovers || (state?.viewer.operates ?? true));
}

function route(state = shell.state) {
  const [name, query] = location.hash.slice(2).split("?");
  const named = menu(state).find((entry) => entry.name === name);
  const given = named ? Object.fromEntries(new URLSearchParams(query)) : {};
  return { ...(named ?? menu(state)[0]), query: given };
}

async function refresh({ unasked = false } = {}) {
  clearTimeout(timer);
  const [turn, hash] = [++latest, location.hash];
  const isOutdated = () => turn !== latest || hash !== location.hash;
  let state;
  timer = setTimeout(() => showSilence(Boolean(state)), PATIENCE_MS);
  try {
    state = await get("state");
    if (isOutdated()) return;
    const { view, query } = route(state);
    shell.state = state;
    const page = { query, state, range: shell.range, refresh, redraw };
    const loaded = await view.load?.(page);
    if (isOutdated()) return;
    if (unasked && shell.paused) return clearTimeout(timer);
    shell.failed = false;
    shell.shown = { hash, view, page, loaded, at: Date.now() };
    redraw({ unasked });
    update(element("problem"));
    drawShell();
  } catch (error) {
    if (isOutdated()) return;
    if (error instanceof NeedsKey) return showLocked();
    // The view itself has failed, so what is on the page may be another's.
    if (!(error instanceof NoAnswer || error instanceof Refusal)) shell.shown = null;
    showProblem(error.message, error instanceof Refusal && BAD_LINK.includes(error.data.kind));
  }
  clearTimeout(timer);
  if (!shell.paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MS, { unasked: true });
}

/** Content is never left under a link that it does not belong to. */
function redraw({ unasked = false } = {}) {
  const { hash, view, page, loaded } = shell.shown ?? {};
  const isCurrent = hash === location.hash;
  const content = isCurrent && h(".view", { "data-key": view.title }, [view.render(page, loaded)]);
  update(element("view"), content, unasked);
  element("view").ariaBusy = null;
}

/** `isGone`: the gateway answers, and has nothing that the link names. */
function showProblem(message, isGone = false) {
  shell.failed = !isGone;
  if (isGone || shell.shown?.hash !== location.hash) shell.shown = null;
  if (!shell.shown) redraw();
  const age = shell.shown ? ` What you see is from ${time(shell.shown.at)}.` : "";
  update(element("problem"), h("p.notice.bad", `${message}${age}`));
  drawShell();
}

function showSilence(hasAnswered) {
  if (element("key-prompt").open) {
    shell.failed = true;
    drawShell();
  } else showProblem(hasAnswered ? "This view is slow to load." : "The gateway is not answering.");
}

function showLocked() {
  clearTimeout(timer);
  Object.assign(shell, { state: null, shown: null, failed: true });
  const retry = h("button.primary", { onclick: () => refresh() }, "Enter a key");
  update(
    element("view"),
    h(".card", empty("This dashboard needs an admin's or approver's key", retry)),
  );
  element("view").ariaBusy = null;
  update(element("problem"));
  drawShell();
}

function change(settings) {
  Object.assign(shell, settings);
  drawShell();
  refresh();
}

function drawShell() {
  const { name, view } = route();
  const alerts = menu().some((entry) => alertCount(entry.view));
  document.title = `${alerts ? "● " : ""}${view.title} · Cordis`;
  update(element("sidebar"), sidebar(name));
  update(element("header"), [h("h1", view.title), view.hasRange && ranges(), liveButton()]);
}

const alertCount = (view) => (shell.state && view.alerts?.(shell.state)) || 0;

function sidebar(current) {
  const entry = ({ name, view, key }) =>
    h(
      "a",
      {
        href: link(name),
        "aria-current": name === current && "page",
        "aria-keyshortcuts": key,
      },
      h("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: view.icon })),
      view.title,
      alertCount(view)
        ? h("span.alerts", alertCount(view))
        : h("kbd", { "aria-hidden": "true" }, key),
    );
  const signOut = () => {
    setKey(null);
    location.reload();
  };
  return [
    h(
      ".brand",
      h("img", { src: "ui/icon.svg", alt: "" }),
      "Cordis",
      h("small", shell.state?.version),
    ),
    h("nav", { "aria-label": "Views" }, menu().map(entry)),
    h(
      "footer",
      h("button", { onclick: nextTheme }, `Theme: ${document.documentElement.dataset.theme}`),
      currentKey() !== null && h("button", { onclick: signOut }, "Forget the key"),
    ),
  ];
}

function ranges() {
  const button = ([range, text]) =>
    h(
      "button",
      { "aria-pressed": String(range === shell.range), onclick: () => change({ range }) },
      text,
    );
  return h(
    ".segments",
    { role: "group", "aria-label": "Time range" },
    Object.entries(RANGES).map(button),
  );
}

function liveButton() {
  const [tone, text, tip, onclick] = shell.paused
    ? ["idle", "Paused", "Resume (P)", togglePause]
    : shell.failed
      ? ["bad", "Not live", "Try again now", () => refresh()]
      : shell.state
        ? ["good", "Live", "Pause (P)", togglePause]
        : ["idle", "Connecting"];
  return h("button.live", { class: tone, onclick, "data-key": "live", "data-tip": tip }, text);
}

function togglePause() {
  if (shell.paused) return change({ paused: false });
  shell.paused = true; // with no last update, which would replace what was to be kept
  clearTimeout(timer);
  drawShell();
}

function nextTheme() {
  const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length];
  localStorage.setItem("cordis.theme", next);
  document.documentElement.dataset.theme = next;
  drawShell();
}

function onKey(event) {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const name = menu().find(({ key }) => key === event.key)?.name;
  const search = document.querySelector("input[type=search]");
  if (name) location.hash = link(name);
  else if (event.key === "p") togglePause();
  else if (event.key === "/" && search) search.focus();
  else return;
  event.preventDefault();
}

function showTip(event) {
  const tip = element("tip");
  const owner = event.target.closest("[data-tip]");
  tip.hidden = !owner;
  if (!owner) return;
  tip.textContent = owner.dataset.tip;
  const { left, width, top, bottom } = owner.getBoundingClientRect();
  const centred = left + (width - tip.offsetWidth) / 2;
  tip.style.left = `${Math.max(8, Math.min(centred, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${top > tip.offsetHeight + 16 ? top - tip.offsetHeight - 8 : bottom + 8}px`;
}

document.documentElement.dataset.theme = localStorage.getItem("cordis.theme") ?? "auto";
addEventListener("hashchange", () => {
  element("tip").hidden = true;
  element("view").ariaBusy = "true";
  // The next may be slow to load, and meanwhile nothing must be typed into the last, or sent by it.
  for (const part of element("view").querySelectorAll("form, .try, .actions")) part.remove();
  change({});
});
addEventListener("keydown", onKey);
addEventListener("pointerover", showTip);
addEventListener("focusin", showTip);
document.addEventListener("visibilitychange", () => document.hidden || shell.paused || refresh());
change({});
