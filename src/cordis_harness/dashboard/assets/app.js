// The shell: navigation, keys, and the loop that keeps the present view live.
// A view is {title, icon, load?(page), render(page, loaded)}.

import { NeedsKey, forgetKey, get, hasKey } from "./api.js";
import { breakers } from "./breakers.js";
import { call } from "./call.js";
import { h, update } from "./dom.js";
import { errors } from "./errors.js";
import { count, link, time } from "./format.js";
import { overview } from "./overview.js";
import { empty } from "./parts.js";
import { pipelines } from "./pipelines.js";
import { plugins } from "./plugins.js";
import { traces } from "./traces.js";

const VIEWS = { overview, breakers, errors, pipelines, traces, plugins, call };
const RANGES = { "5m": "5 min", "1h": "1 hour" };
const THEMES = ["auto", "light", "dark"];
const REFRESH_MS = 2000;

const element = (id) => document.getElementById(id);
const shell = {
  range: "5m",
  paused: false,
  failed: false,
  state: null,
  shown: null,
  updatedAt: null,
};
let timer;
let latest = 0;

function route() {
  const [name, query] = location.hash.slice(2).split("?");
  const known = Object.hasOwn(VIEWS, name) ? name : "overview";
  return { name: known, query: Object.fromEntries(new URLSearchParams(query)) };
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const { name, query } = route();
  const view = VIEWS[name];
  try {
    const state = await get("state");
    const page = { query, state, range: shell.range, refresh };
    const loaded = await view.load?.(page);
    if (turn !== latest) return;
    Object.assign(shell, { state, failed: false, updatedAt: Date.now() });
    show(view.render(page, loaded));
    update(element("problem"));
  } catch (error) {
    if (turn !== latest) return;
    shell.failed = true;
    if (error instanceof NeedsKey) return showLocked();
    showProblem(error);
  }
  drawShell();
  if (!shell.paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function show(content) {
  update(element("view"), h(".view", { "data-key": route().name }, content));
  shell.shown = location.hash;
}

function showProblem(error) {
  const isStale = shell.shown === location.hash;
  if (!isStale) update(element("view"));
  const age = isStale ? ` What you see is from ${time(shell.updatedAt)}.` : "";
  update(element("problem"), h("p.notice.bad", `${error.message}${age}`));
}

function showLocked() {
  shell.state = shell.shown = null;
  const retry = h("button.primary", { onclick: refresh }, "Enter a key");
  update(element("view"), h(".card", empty("This dashboard needs an admin key", retry)));
  update(element("problem"));
  drawShell();
}

function change(settings) {
  Object.assign(shell, settings);
  drawShell();
  refresh();
}

function drawShell() {
  const { name } = route();
  const alerts = Object.values(VIEWS).some((view) => alertCount(view));
  document.title = `${alerts ? "● " : ""}${VIEWS[name].title} · Cordis`;
  update(element("sidebar"), sidebar(name));
  update(
    element("header"),
    h("h1", VIEWS[name].title),
    VIEWS[name].hasRange && ranges(),
    liveButton(),
  );
}

const alertCount = (view) => (shell.state && view.alerts?.(shell.state)) || 0;

function sidebar(current) {
  const entry = ([name, view], index) =>
    h(
      "a",
      {
        href: link(name),
        "aria-current": name === current && "page",
        "aria-keyshortcuts": index + 1,
      },
      h("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: view.icon })),
      view.title,
      alertCount(view)
        ? h("span.alerts", count(alertCount(view)))
        : h("kbd", { "aria-hidden": "true" }, index + 1),
    );
  const signOut = () => {
    forgetKey();
    location.reload();
  };
  return [
    h(
      ".brand",
      h("img", { src: "ui/icon.svg", alt: "" }),
      "Cordis",
      h("small", shell.state?.version),
    ),
    h("nav", { "aria-label": "Views" }, Object.entries(VIEWS).map(entry)),
    h(
      "footer",
      h("button", { onclick: nextTheme }, `Theme: ${document.documentElement.dataset.theme}`),
      hasKey() && h("button", { onclick: signOut }, "Forget the key"),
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
  const [tone, text] = shell.failed
    ? ["bad", "Not live"]
    : shell.paused
      ? ["idle", "Paused"]
      : ["good", "Live"];
  const attributes = {
    class: tone,
    onclick: togglePause,
    "data-key": "live",
    "data-tip": "Pause or resume (P)",
  };
  return h("button.live", attributes, text);
}

const togglePause = () => change({ paused: !shell.paused });

function nextTheme() {
  const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length];
  localStorage.setItem("cordis.theme", next);
  document.documentElement.dataset.theme = next;
  drawShell();
}

function onKey(event) {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const name = Object.keys(VIEWS)[event.key - 1];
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
  change({});
});
addEventListener("keydown", onKey);
addEventListener("pointerover", showTip);
addEventListener("focusin", showTip);
document.addEventListener("visibilitychange", () => document.hidden || shell.paused || refresh());
change({});
