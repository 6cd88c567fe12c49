// All element construction. Strings become text nodes, so users' text is never parsed as markup.

const flattenChildren = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

/**
 * Creates an HTML element, in hyperscript's notation. `selector` is a tag and classes, as in "p.muted.small".
 * A plain object after it holds the attributes.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  return populateElement(element, attributes, children);
}

export function createSvgElement(tag, attributes, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces the children of `parent`. Unchanged ones stay, and so does any selection, focus or scroll anchor in them.
 * A child is compared with the old one that has its `data-key`, or else its index.
 */
export function updateChildren(parent, ...children) {
  const getKey = (child, index) => child.dataset?.key ?? index;
  const oldChildren = [...parent.childNodes];
  const oldChildrenByKey = new Map(oldChildren.map((child, index) => [getKey(child, index), child]));
  const newChildren = flattenChildren(children).map((value, index) => {
    const child = value instanceof Node ? value : document.createTextNode(value);
    const oldChild = oldChildrenByKey.get(getKey(child, index));
    return child.parentNode !== parent && child.isEqualNode(oldChild ?? null) ? oldChild : child;
  });
  const retainedChildren = new Set(newChildren);
  for (const child of oldChildren) if (!retainedChildren.has(child)) child.remove();
  let nextChild = parent.firstChild;
  for (const child of newChildren) {
    if (child === nextChild) nextChild = child.nextSibling;
    else parent.insertBefore(child, nextChild);
  }
}
