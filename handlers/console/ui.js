// The parts that views are built from.
import { el } from "./dom.js";

/** `title` is text, or [text, controls...]. */
export function card(title, ...children) {
  const [heading, ...controls] = [title].flat();
  return el("section.card", { key: heading }, el("header", el("h2", heading), controls), children);
}

/** A card that the user has just opened, which on a phone may lie far from the button. */
export function panel(...content) {
  const element = card(...content);
  element.tabIndex = -1;
  element.onmount = () => {
    element.focus({ preventScroll: true });
    element.scrollIntoView({ block: "start" });
  };
  return element;
}

/** It is open for as long as it is on the page. Escape calls close(), which should take it away. */
export function dialog(name, close, ...children) {
  const onmount = (element) => element.showModal();
  const oncancel = (event) => (event.preventDefault(), close());
  return el("dialog", { "aria-label": name, onmount, oncancel }, children);
}

export const button = (selector, text, onclick, attributes) =>
  el(selector, { type: "button", onclick, ...attributes }, text);

/** `tone` is "good", "warn", "bad" or "plain". */
export const badge = (tone, text) => el(`span.badge.${tone}`, text);
export const notice = (tone, ...children) => el(`p.notice.${tone}`, children);
export const empty = (...children) => el("p.empty", children);
export const muted = (text) => el("span.muted", text);
export const field = (label, control) => el("label", label, control);
export const facts = (pairs) =>
  el(
    "dl",
    pairs.filter(Boolean).map(([name, value]) => el("div", el("dt", name), el("dd", value))),
  );

/** Each column is {title, cell(row), number?}, or false. A row with an `id` keeps its elements as others come. */
export function table(someColumns, rows, ifEmpty = "Nothing yet.") {
  if (!rows.length) return empty(ifEmpty);
  const columns = someColumns.filter(Boolean);
  const align = (column) => (column.number ? ".number" : "");
  const head = columns.map((column) => el(`th${align(column)}`, { scope: "col" }, column.title));
  const line = (row) =>
    el(
      "tr",
      { key: row.id },
      columns.map((column) => el(`td${align(column)}`, { "data-title": column.title }, column.cell(row))),
    );
  return el("div.scroll", el("table", el("thead", el("tr", head)), el("tbody", rows.map(line))));
}

/** Each option is [value, text]. A chosen value that is not among them, as from a link, is added. */
export function select(options, chosen, onchoose, attributes) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const items = all.map(([value, text]) => el("option", { value }, text));
  return el(
    "select",
    { ...attributes, value: chosen, onchange: ({ target }) => onchoose(target.value) },
    items,
  );
}

export const code = (text, label) => el("pre", { tabindex: 0, role: "region", "aria-label": label }, text);
export const wrap = (...children) => el("span.wrap", children);
export const capital = (text) => text.replace(/^./, (first) => first.toUpperCase());

export const count = (number) => number.toLocaleString("en");
export const short = (number) =>
  number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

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
export const gatewayNow = () => Date.now() + clockSkew;
export const secondsUntil = (time) => (new Date(time) - gatewayNow()) / 1000;

export const exactTime = (time) => new Date(time).toISOString().replace("T", " ").replace(/\..*/, " UTC");

/** "3 hours ago" or "in 2 days", with the exact time as a tooltip. */
export function when(time, ifNever = "Never") {
  if (!time) return muted(ifNever);
  const ahead = secondsUntil(time);
  const text =
    Math.abs(ahead) < 10 ? "just now" : ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
  return el("time", { datetime: new Date(time).toISOString(), title: exactTime(time) }, text);
}
