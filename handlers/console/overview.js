import { url } from "./api.js";
import { keyWarnings } from "./clients.js";
import { sinkWarnings } from "./sinks.js";
import { registerView } from "./shell.js";
import {
  byDay,
  byMonth,
  charts,
  deliveryBadge,
  measureColumns,
  overdueNotice,
  sparkline,
  tiles,
} from "./traffic.js";
import { card, el, later, notice, table, when } from "./ui.js";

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

function render({ overview }) {
  const months = byMonth(overview, overview.tables);
  return [
    !overview.events && notice("warn", "Usage events are turned off, so new traffic is not counted here."),
    overview.tables.filter((each) => each.overdue).map(overdueNotice),
    keyWarnings(overview.clients),
    later(sinkWarnings),
    tiles(months),
    charts(months, byDay(overview, overview.tables)),
    tableList(overview),
  ];
}

registerView({ id: "overview", rank: 1, title: "Overview", live: true, counted: true, render });
