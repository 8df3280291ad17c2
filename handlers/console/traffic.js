// Figures as tiles, charts and columns, for one table or for all.
import { url } from "./api.js";
import { el } from "./dom.js";
import { redraw } from "./shell.js";
import { badge, bytes, card, count, duration, notice, select, short, when } from "./ui.js";

const MEASURES = {
  records: "Records",
  uploads: "Uploads",
  bytes: "Bytes",
  rejected: "Refused bodies",
  refused: "Refused records",
  downloads: "Downloads",
};

const exact = (measure, value) => (measure === "bytes" ? bytes(value) : count(value));
const rough = (measure, value) => (measure === "bytes" ? bytes(value) : short(value));
const dateText = (date, options) => date.toLocaleDateString("en", { timeZone: "UTC", ...options });

export const measureColumns = Object.entries(MEASURES).map(([measure, title]) => ({
  title,
  number: true,
  cell: (row) => exact(measure, row[measure]),
}));

/** Adds each row to the period that its `key` names. */
function total(periods, rows, key) {
  const zeros = Object.fromEntries(Object.keys(MEASURES).map((measure) => [measure, 0]));
  const byName = new Map(periods.map((period) => [period.name, { ...period, ...zeros }]));
  for (const row of rows) {
    const period = byName.get(row[key]);
    if (period) for (const measure in MEASURES) period[measure] += row[measure];
  }
  return [...byName.values()];
}

/** This month and the 12 before it, oldest first. */
export function byMonth(overview, tables) {
  const now = new Date(overview.time);
  const months = Array.from({ length: 13 }, (_, i) => {
    const date = new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - 12 + i));
    const title = dateText(date, { month: "long", year: "numeric" });
    return { name: date.toISOString().slice(0, 7), label: dateText(date, { month: "short" }), title };
  });
  return total(
    months,
    tables.flatMap((table) => table.months),
    "month",
  );
}

/** Today and the 29 days before it, oldest first. */
export function byDay(overview, tables) {
  const days = Array.from({ length: 30 }, (_, i) => {
    const date = new Date(Date.parse(overview.time) - (29 - i) * 86_400_000);
    const title = dateText(date, { month: "short", day: "numeric" });
    return { name: date.toISOString().slice(0, 10), label: i % 7 === 0 && title, title };
  });
  return total(
    days,
    tables.flatMap((table) => table.days),
    "day",
  );
}

export function tiles(months) {
  const [before, now] = months.slice(-2);
  const tile = ([measure, title]) =>
    el(
      "div.card.tile",
      el("span", title),
      el("strong", { title: count(now[measure]) }, rough(measure, now[measure])),
      el("span.muted", `${rough(measure, before[measure])} in ${before.label}`),
    );
  return el(
    "section.stack",
    el("h2", `${now.title} so far`),
    el("div.tiles", Object.entries(MEASURES).map(tile)),
  );
}

export function bar(share, side = "height") {
  const element = el("span.bar");
  element.style[side] = share ? `max(2px, ${share * 100}%)` : 0;
  return element;
}

/** A round number at or above the largest value, whose half is whole too. */
function scaleTop(periods, measure) {
  const most = Math.max(2, ...periods.map((period) => period[measure]));
  const step = Math.max(2, 2 * 10 ** Math.floor(Math.log10(most / 4)));
  return Math.ceil(most / step) * step;
}

function chart(name, periods, measure) {
  const top = scaleTop(periods, measure);
  const column = (period) => {
    const text = `${period.title}: ${exact(measure, period[measure])}`;
    const label = period.label && el("span.label", period.label);
    return el("div", { role: "img", "aria-label": text, title: text }, bar(period[measure] / top), label);
  };
  const axis = el(
    "div.axis",
    { "aria-hidden": "true" },
    [top, top / 2, 0].map((tick) => el("span", rough(measure, tick))),
  );
  return el(`figure.chart.${measure}`, el("figcaption", name), axis, el("div.columns", periods.map(column)));
}

let chosenMeasure = "records";

export function charts(months, days) {
  const choose = (measure) => ((chosenMeasure = measure), redraw());
  return card(
    ["Traffic", select(Object.entries(MEASURES), chosenMeasure, choose, { "aria-label": "Measure" })],
    el("div.pair", chart("By month", months, chosenMeasure), chart("Last 30 days", days, chosenMeasure)),
  );
}

export function sparkline(days) {
  const most = Math.max(1, ...days.map((day) => day.records));
  return el(
    "span.sparkline",
    { "aria-hidden": "true" },
    days.map((day) => bar(day.records / most)),
  );
}

export function deliveryBadge(table) {
  if (table.deleted) return badge("plain", "Deleted");
  if (table.overdue) return badge("bad", "Overdue");
  if (!table.last_delivery) return badge("plain", "No data yet");
  return table.expect_every_seconds ? badge("good", "On time") : badge("plain", "No schedule");
}

export const every = (seconds) => `every ${duration(seconds).replace(/^1 /, "")}`;
const lastCame = (time) => (time ? [" The last came ", when(time), "."] : " None has come.");
const tableLink = (name) => el("a", { href: url`#/table/${name}` }, name);

export function overdueNotice({ name, expect_every_seconds: seconds, last_delivery: last }) {
  return notice(
    "bad",
    tableLink(name),
    ` is overdue: a delivery is expected ${every(seconds)}.`,
    lastCame(last),
  );
}

/** For each client that its policy expects more often than it delivers; with `only`, to that table. */
export function lateNotices(clients, only) {
  const isShown = ({ overdue, table }) => overdue && (!only || table?.toLowerCase() === only.toLowerCase());
  return clients.flatMap(({ client, expected }) =>
    expected
      .filter(isShown)
      .map(({ table, every_seconds: seconds, last_delivery: last }) =>
        notice(
          "bad",
          el("a", { href: "#/clients" }, client),
          [" is late: a delivery", table && [" to ", tableLink(table)], ` is expected ${every(seconds)}.`],
          lastCame(last),
        ),
      ),
  );
}
