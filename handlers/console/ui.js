// The parts that views are built from. Strings only ever become text nodes, never markup.

const present = (children) => [children].flat(Infinity).filter((child) => child || child === 0);

/** el("a.button", {href, onclick}, "text", child, [more]). The attributes may be left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces what an element holds. Children that are null, false or empty are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** `title` is text, or [text, controls...]. */
export function card(title, ...children) {
  const [heading, ...controls] = [title].flat();
  return el("section.card", el("header", el("h2", heading), controls), children);
}

/** `tone` is "good", "warn", "bad" or "plain". */
export const badge = (tone, text) => el(`span.badge.${tone}`, text);
export const notice = (tone, ...children) => el(`p.notice.${tone}`, children);
export const empty = (...children) => el("p.empty", children);
export const muted = (text) => el("span.muted", text);
export const field = (label, control) => el("label", label, control);
export const facts = (pairs) =>
  el(
    "dl",
    pairs.map(([name, value]) => el("div", el("dt", name), el("dd", value))),
  );

/** Each column is {title, cell(row), number?}. */
export function table(columns, rows, ifEmpty = "Nothing yet.") {
  if (!rows.length) return empty(ifEmpty);
  const align = (column) => (column.number ? ".number" : "");
  const head = columns.map((column) => el(`th${align(column)}`, { scope: "col" }, column.title));
  const line = (row) =>
    el(
      "tr",
      columns.map((column) => el(`td${align(column)}`, { "data-title": column.title }, column.cell(row))),
    );
  return el("div.scroll", el("table", el("thead", el("tr", head)), el("tbody", rows.map(line))));
}

export function select(options, chosen, onchange) {
  const items = options.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  return el("select", { onchange: (event) => onchange?.(event.target.value) }, items);
}

/** Shows in `slot` what work() gives, or why it failed. A later call for the same slot wins. */
export async function load(slot, work) {
  const turn = (slot.turn = Symbol());
  slot.setAttribute("aria-busy", "true");
  let content;
  try {
    content = await work();
  } catch (error) {
    content = notice("bad", error.message);
  }
  if (slot.turn !== turn) return;
  fill(slot, content);
  slot.removeAttribute("aria-busy");
}

/** A part of a view that arrives after the rest. */
export function later(work) {
  const slot = el("div.stack");
  load(slot, work);
  return slot;
}

/** A button that runs work() once at a time, and shows the result in `slot`. */
export function action(selector, text, slot, work) {
  const onclick = () => slot.hasAttribute("aria-busy") || load(slot, work);
  return el(selector, { type: "button", onclick }, text);
}

export const count = (number) => number.toLocaleString("en");
export const short = (number) =>
  number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(number) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(number || 1) / 3), units.length - 1);
  return `${(number / 1000 ** power).toLocaleString("en", { maximumFractionDigits: 1 })} ${units[power]}`;
}

export function duration(seconds) {
  const units = [
    ["day", 86400],
    ["hour", 3600],
    ["minute", 60],
    ["second", 1],
  ];
  const [name, size] = units.find(([, each]) => seconds >= 2 * each || seconds === each) ?? units.at(-1);
  return plural(Math.round(seconds / size), name);
}

// Ages are by the gateway's clock, as the browser's may be wrong.
let clockSkew = 0;
export const setClock = (time) => (clockSkew = Date.parse(time) - Date.now());
export const secondsUntil = (time) => (Date.parse(time) - Date.now() - clockSkew) / 1000;

/** "3 hours ago" or "in 2 days", with the exact time as a tooltip. */
export function when(time, ifNever = "Never") {
  if (!time) return muted(ifNever);
  const ahead = secondsUntil(time);
  const text =
    Math.abs(ahead) < 10 ? "just now" : ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
  return el("time", { datetime: time, title: time }, text);
}
