// Builds and updates the page. Outside text only ever becomes a text node.

/** Such as the sign that makes the rest of a line read backwards. */
const UNPRINTABLE = /[^\P{C}\n\t]/gu;

export const $ = (selector) => document.querySelector(selector);

/** `name` is a tag, with any classes after dots. A plain object among the children has attributes. */
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.className = classes.join(" ");
  for (const child of children.flat().filter(Boolean)) {
    if (typeof child === "string") made.append(child.replace(UNPRINTABLE, "\ufffd"));
    else if (child instanceof Node) made.append(child);
    else for (const [attribute, value] of Object.entries(child)) made.setAttribute(attribute, value);
  }
  return made;
}

/** Changes only what differs, so that the focus, a selection and what is unfolded survive each poll. */
export function update(parent, wanted) {
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = new Map();
  for (const old of parent.childNodes) unused.set(keyOf(old), [...(unused.get(keyOf(old)) ?? []), old]);
  const nodes = wanted.filter(Boolean).map((node) => patch(unused.get(keyOf(node))?.shift(), node));
  for (const old of [...unused.values()].flat()) old.remove();
  nodes.forEach((node, n) => {
    if (parent.childNodes[n] !== node) parent.insertBefore(node, parent.childNodes[n] ?? null);
  });
}

function patch(old, node) {
  if (!old) return node;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = node.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  update(old, [...node.childNodes]);
  return old;
}

export function say(selector, text, tone = "") {
  update($(selector), text ? [new Text(text)] : []);
  $(selector).className = tone;
}

export const folded = (summary, ...children) => element("details", element("summary", summary), ...children);
