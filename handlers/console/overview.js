import { url } from "./api.js";
import { keyWarnings } from "./clients.js";
import { el } from "./dom.js";
import { checkSinks, sinkWarnings } from "./sinks.js";
import {
  byDay,
  byMonth,
  charts,
  deliveryBadge,
  lateNotices,
  measureColumns,
  overdueNotice,
  sparkline,
  tiles,
} from "./traffic.js";
import { card, notice, table, when } from "./ui.js";

function tableList(overview) {
  const rows = overview.tables.map((each) => ({ ...byMonth(overview, [each]).at(-1), table: each }));
  const columns = [
    { title: "Table", cell: (row) => el("a.name", { href: url`#/table/${row.table.name}` }, row.table.name) },
    { title: "Deliveries", cell: (row) => deliveryBadge(row.table) },
    { title: "Last", cell: (row) => when(row.table.last_delivery) },
    { title: "30 days", cell: (row) => sparkline(byDay(overview, [row.table])) },
    ...measureColumns,
  ];
  const advice = overview.admin
    ? "No tables yet. Put a JSON Schema in schemas/ to make one."
    : "You have no tables yet.";
  return card("Tables this month", table(columns, rows, advice));
}

function render({ overview, data }) {
  const months = byMonth(overview, overview.tables);
  return [
    !overview.events && notice("warn", "Usage events are turned off, so new traffic is not counted here."),
    overview.tables.filter((each) => each.overdue).map(overdueNotice),
    lateNotices(overview.clients),
    keyWarnings(overview.clients),
    data && sinkWarnings(data),
    tiles(months),
    charts(months, byDay(overview, overview.tables)),
    tableList(overview),
  ];
}

export const overviewView = {
  id: "overview",
  title: "Overview",
  counted: true,
  early: true,
  load: checkSinks,
  render,
};
