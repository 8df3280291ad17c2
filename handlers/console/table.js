import { url } from "./api.js";
import { el } from "./dom.js";
import {
  byDay,
  byMonth,
  charts,
  deliveryBadge,
  lateNotices,
  measureColumns,
  overdueNotice,
  tiles,
} from "./traffic.js";
import { card, count, empty, muted, table, when } from "./ui.js";

function summary(shown) {
  return el(
    "div.row",
    deliveryBadge(shown),
    !shown.deleted && el("span", "Last delivery: ", when(shown.last_delivery)),
    shown.sinks && muted(`Lands in ${shown.sinks.join(", ")}`),
    shown.only_own && muted("Your own traffic"),
    el("span.spacer"),
    shown.may_write && el("a.button", { href: url`#/contract/${shown.name}` }, "Its contract"),
    shown.may_write && el("a.button", { href: url`#/deliveries/${shown.name}` }, "Its deliveries"),
    shown.may_write && el("a.button", { href: url`#/rejects/${shown.name}` }, "Its rejects"),
    shown.may_write && el("a.button", { href: url`#/try/${shown.name}` }, "Try a record on it"),
  );
}

function clientsCard(shown) {
  const columns = [
    { title: "Client", cell: (row) => el("span.name", row.client) },
    { title: "Last delivery", cell: (row) => when(row.last_delivery) },
    ...measureColumns,
  ];
  return card(
    "Clients, over these 13 months",
    table(columns, shown.by_client, "Nothing has been sent or fetched."),
  );
}

function monthsCard(shown, months) {
  const clients = (row) => count(shown.months.find((each) => each.month === row.name)?.clients ?? 0);
  const columns = [
    { title: "Month", cell: (row) => row.title },
    ...measureColumns,
    ...(shown.only_own ? [] : [{ title: "Clients", number: true, cell: clients }]),
  ];
  return card("Months", table(columns, [...months].reverse()));
}

function render({ overview, parts: [name] }) {
  const shown = overview.tables.find((each) => each.name === name);
  if (!shown) return empty("You have no table of that name.");
  const months = byMonth(overview, [shown]);
  return [
    shown.overdue && overdueNotice(shown),
    lateNotices(overview.clients, name),
    summary(shown),
    tiles(months),
    charts(months, byDay(overview, [shown])),
    overview.admin && clientsCard(shown),
    monthsCard(shown, months),
  ];
}

export const tableView = { id: "table", title: ([name]) => name ?? "Table", counted: true, render };
