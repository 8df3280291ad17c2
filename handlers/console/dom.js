// Makes elements, and brings the page into line with new ones. Strings only ever become text, never markup.

const present = (children) => [children].flat(Infinity).filter((child) => child || child === 0);

/**
 * el("a.button", {href, onclick}, "text", child, [more]). Children that are null, false or empty are left out.
 * Beside attributes and handlers it takes:
 *   key      to tell the element from others of its kind
 *   value    as a property
 *   onmount  a function that gets the element when it first appears
 */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const { key, value, onmount, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  element.kind = `${tag} ${key ?? classes[0]}`;
  element.onmount = onmount;
  element.handlers = [];
  for (const [name, given] of Object.entries(attributes)) {
    if (name.startsWith("on")) (element.handlers.push(name), (element[name] = given));
    else if (given !== false && given != null) element.setAttribute(name, given === true ? "" : given);
  }
  for (const child of present(children)) element.append(child);
  if (value !== undefined) element.value = element.wantedValue = value;
  return element;
}

const kindOf = (node) => node.kind ?? node.nodeName;
const withAllInside = (node) => (node.querySelectorAll ? [node, ...node.querySelectorAll("*")] : []);

function remove(node) {
  for (const each of withAllInside(node)) if (each.open) each.close?.(); // which gives the focus back
  node.remove();
}

function update(old, fresh, added) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames())
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style")
      old.style.cssText = value; // the page's policy forbids it as an attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of [...old.handlers, ...fresh.handlers]) old[name] = fresh[name];
  old.handlers = fresh.handlers;
  const { value, checked } = fresh;
  merge(old, [...fresh.childNodes], added);
  if (fresh.wantedValue !== undefined && old.value !== value) old.value = value;
  if (old.type === "checkbox") old.checked = checked;
}

/** No node is ever moved, since that would take its focus and its scroll position. */
function merge(parent, nodes, added) {
  const lastPlace = new Map(nodes.map((node, i) => [kindOf(node), i]));
  let old = parent.firstChild;
  const dropUnwanted = (from) => {
    while (old && !(lastPlace.get(kindOf(old)) >= from)) {
      const unwanted = old;
      old = old.nextSibling;
      remove(unwanted);
    }
  };
  nodes.forEach((node, i) => {
    dropUnwanted(i);
    if (old && kindOf(old) === kindOf(node)) {
      update(old, node, added);
      old = old.nextSibling;
    } else {
      added.push(parent.insertBefore(node, old));
    }
  });
  dropUnwanted(nodes.length);
}

/** Has `parent` hold what `children` describe, changing as little as it can, so that the user is not disturbed. */
export function show(parent, ...children) {
  const nodes = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const added = [];
  merge(parent, nodes, added);
  for (const element of added.flatMap(withAllInside)) element.onmount?.(element);
}
