// Builds and updates the page. Strings only ever become text nodes, never markup.

const SVG_TAGS = new Set(["svg", "path", "rect"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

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
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value != null && value !== false;

/** A part, such as a form, that is built once for each key and that live updates leave alone. */
export function island(key, build) {
  return Object.assign(h("cordis-island", { "data-key": key }), { build });
}

customElements.define(
  "cordis-island",
  class extends HTMLElement {
    async connectedCallback() {
      const build = this.build;
      this.build = null;
      try {
        if (build) this.append(await build());
      } catch (error) {
        this.append(h("p.notice.bad", { role: "alert" }, error.message));
        delete this.dataset.key; // so that the next update tries again
      }
    }
  },
);

/** Makes the children of `parent` look like `content`, keeping focus, scroll and what is unfolded. */
export function update(parent, ...content) {
  const wanted = [...h("", content).childNodes];
  const keyed = new Map([...parent.children].map((child) => [keyOf(child), child]));
  wanted.forEach((fresh, index) => {
    const here = parent.childNodes[index];
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : here;
    if (old?.nodeName !== fresh.nodeName || keyOf(old) !== keyOf(fresh)) {
      if (here && !keyOf(here) && !keyOf(fresh)) here.replaceWith(fresh);
      else parent.insertBefore(fresh, here ?? null);
      return;
    }
    if (old !== here) parent.insertBefore(old, here);
    patch(old, fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = (node) => node.dataset?.key;

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.localName === "cordis-island") return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style")
      old.style.cssText = value; // the CSP forbids setting the attribute
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  update(old, ...fresh.childNodes);
}
