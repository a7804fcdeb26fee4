// Builds and updates the page. Strings only ever become text nodes, never markup.

const SVG_TAGS = new Set(["svg", "path", "rect"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];
const CONTROLS = "input, textarea, select";
const IN_USE = matchMedia("(hover: hover)").matches
  ? ".steady:is(:hover, :has(:focus-visible))"
  : ".steady:has(:focus-visible)";

/** h("a.link", {href}, "text"): the attributes may be left out, and so may the tag of a div. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  const given = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(given)) {
    if (!isShown(value)) continue;
    if (name === "class") classes.push(value);
    else if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else if (HANDLERS.includes(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const child of children.flat(Infinity)) if (isShown(child)) element.append(child);
  return element;
}

const isShown = (value) => value != null && value !== false;

/** A part that is costly to draw, and never changes under one `key`. `update` calls `render`. */
export const once = (key, render) => Object.assign(h(".once", { "data-key": key }), { render });

/** Before it is on the page, so that nothing is ever shown without its parts. */
function completed(node) {
  if (node.render) node.append(h("", [node.render()]));
  for (const child of node.children ?? []) completed(child);
  return node;
}

/**
 * Makes the children of `parent` look like `content`, keeping focus, scroll and what is unfolded.
 * Controls take their new values too, so a view keeps what is typed and renders it back.
 * If `unasked`, a `.steady` part stays as it is while the pointer or the keyboard is in it.
 */
export function update(parent, content, unasked = false) {
  const wanted = [...h("", [content]).childNodes];
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  // Removed first: moving the others past them would take the focus away.
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let here = parent.firstChild;
  for (const fresh of wanted) {
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : here;
    keyed.delete(keyOf(fresh));
    if (old?.nodeName !== fresh.nodeName || keyOf(old) !== keyOf(fresh)) {
      parent.insertBefore(completed(fresh), here);
      if (here && !keyOf(here) && !keyOf(fresh)) here.remove();
      here = fresh.nextSibling;
      continue;
    }
    if (old !== here) (parent.moveBefore ?? parent.insertBefore).call(parent, old, here);
    patch(old, fresh, unasked);
    here = old.nextSibling;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = (node) => node.dataset?.key;

function patch(old, fresh, unasked) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.render || (unasked && old.matches(IN_USE))) return;
  const wanted = fresh.matches(CONTROLS) ? fresh.value : null;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style")
      old.style.cssText = value; // the CSP forbids setting the attribute
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  update(old, [...fresh.childNodes], unasked);
  if (wanted !== null && old.value !== wanted) old.value = wanted;
}
