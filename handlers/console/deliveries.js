import { api, url } from "./api.js";
import { el } from "./dom.js";
import { UUID, filters, pager } from "./form.js";
import { ID_FILTER, clientFilter, ofOneTable, tableChooser } from "./records.js";
import { address } from "./shell.js";
import { badge, capital, card, count, exactTime, facts, muted, notice, table, when, wrap } from "./ui.js";

const PAGE_SIZE = 25;
const BUFFERED_POLL_MS = 5000;
const STATES = { landed: "good", buffered: "plain", refused: "bad" };

function stateBadge({ state, rejected }) {
  return state === "landed" && rejected
    ? badge("warn", "Partly refused")
    : badge(STATES[state], capital(state));
}

/** An id is looked for in every table, as whoever quotes one seldom says which. */
async function load({ parts: [name], query: { id, client, state, since, until, cursor } }) {
  const query = { client, state, since, until, cursor, order: "newest", limit: PAGE_SIZE };
  if (!id) return api(url`api/${name}/deliveries`, { query });
  if (!UUID.test(id))
    return { missing: "that is not an id, which has 32 digits and letters with four hyphens" };
  try {
    return { found: await api(url`api/_deliveries/${id}`) };
  } catch (error) {
    if (error.status !== 404) throw error;
    return { missing: error.message };
  }
}

function deliveryCard(found) {
  const columns = [
    { title: "Sink", cell: (sink) => sink.sink },
    { title: "State", cell: stateBadge },
    { title: "File", cell: (sink) => sink.file && wrap(el("code", sink.file)) },
  ];
  const rejects = address("rejects", [found.table], { id: found.id, open: found.id });
  return card(
    ["Delivery", stateBadge(found)],
    facts([
      ["Id", el("code", found.id)],
      ["Table", found.table],
      found.client && ["Client", found.client],
      ["Received", exactTime(found.time)],
      ["Records", `${count(found.accepted)} accepted, ${count(found.rejected)} refused`],
    ]),
    found.sinks?.length > 0 && table(columns, found.sinks),
    (found.rejected > 0 || found.state === "refused") &&
      el("div.row", el("a.button", { href: rejects }, "See what was refused")),
  );
}

function listCard(page) {
  const { deliveries, next, complete } = page.data;
  const link = ({ id }) => el("a", { href: address("deliveries", page.parts, { id }) }, el("code", id));
  const columns = [
    { title: "Id", cell: (row) => wrap(link(row)) },
    { title: "Received", cell: (row) => when(row.time) },
    page.overview.admin && { title: "Client", cell: (row) => row.client },
    { title: "State", cell: stateBadge },
    { title: "Accepted records", number: true, cell: (row) => count(row.accepted) },
    { title: "Refused records", number: true, cell: (row) => count(row.rejected) },
  ];
  return card(
    [`Deliveries to ${page.parts[0]}`, muted("Newest first")],
    complete === false && notice("warn", "Some may be missing: a replica is down, or a server lost power."),
    table(
      columns,
      deliveries,
      next ? "None so far. There are older ones to search." : "No delivery matches.",
    ),
    pager(page, next),
  );
}

function results(page) {
  const { found, missing } = page.data;
  return missing ? notice("warn", `${capital(missing)}.`) : found ? deliveryCard(found) : listCard(page);
}

function render(page) {
  const states = [["", "Any"], ...Object.keys(STATES).map((state) => [state, capital(state)])];
  return [
    filters(
      page,
      [ID_FILTER, clientFilter(page.overview), ["state", "State", { options: states }]],
      tableChooser(page),
    ),
    page.isCurrent && results(page),
  ];
}

export const deliveriesView = {
  ...ofOneTable,
  id: "deliveries",
  title: "Deliveries",
  load,
  pollMs: ({ found }) => found?.state === "buffered" && BUFFERED_POLL_MS,
  render,
};
