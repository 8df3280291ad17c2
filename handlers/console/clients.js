import { el } from "./dom.js";
import { deliveryBadge, every } from "./traffic.js";
import { badge, card, duration, muted, notice, secondsUntil, table, when } from "./ui.js";

const SOON_SECONDS = 14 * 86400;
const secondsLeft = (key) => (key.expires ? secondsUntil(key.expires) : Infinity);

function keyBadge(key) {
  if (key.status === "expired") return badge("bad", "Expired");
  if (key.status === "pending") return badge("plain", "Not yet valid");
  return secondsLeft(key) < SOON_SECONDS ? badge("warn", "Expires soon") : badge("good", "Active");
}

/** The first time to come in which no key works, and after which one does: {before, after}, or null. */
function nextGap(keys) {
  const secondsToStart = (key) => (key.not_before ? secondsUntil(key.not_before) : -Infinity);
  const lasting = keys.filter((key) => secondsLeft(key) > Math.max(0, secondsToStart(key)));
  let before;
  for (const key of lasting.sort((a, b) => secondsToStart(a) - secondsToStart(b) || 0)) {
    const isCovered = before
      ? !(Date.parse(key.not_before) > Date.parse(before.expires))
      : secondsToStart(key) <= 0;
    if (!isCovered) return { before, after: key };
    if (!before || secondsLeft(key) > secondsLeft(before)) before = key;
  }
  return null;
}

function gapNotice(link, { before, after }) {
  const starts = [el("code", after.id), " starts ", when(after.not_before), "."];
  if (!before) return notice("warn", link, " has no key that works now: ", starts);
  const length = duration((Date.parse(after.not_before) - Date.parse(before.expires)) / 1000);
  const ends = [el("code", before.id), " expires ", when(before.expires)];
  return notice("warn", link, ` will have no key for ${length}: `, ends, ", and ", starts);
}

/** A key that ends is no cause for alarm if another has taken over by then. */
export function keyWarnings(clients) {
  return clients.map(({ client, keys }) => {
    const link = () => el("a", { href: "#/clients" }, client);
    const gap = nextGap(keys);
    const last = [...keys].sort((a, b) => secondsLeft(a) - secondsLeft(b) || 0).at(-1);
    const verb = last && secondsLeft(last) > 0 ? " expires " : " expired ";
    const endsSoon = last && Math.abs(secondsLeft(last)) < SOON_SECONDS;
    return [
      gap && gapNotice(link(), gap),
      endsSoon && notice("warn", "The last key of ", link(), verb, when(last.expires), "."),
    ];
  });
}

function scheduleCard(clients) {
  const rows = clients.flatMap(({ client, expected }) => expected.map((each) => ({ client, ...each })));
  const columns = [
    { title: "Client", cell: (row) => el("span.name", row.client) },
    { title: "Table", cell: (row) => row.table ?? muted("Any") },
    { title: "Expected", cell: (row) => every(row.every_seconds) },
    { title: "State", cell: (row) => deliveryBadge({ ...row, expect_every_seconds: row.every_seconds }) },
    { title: "Last delivery", cell: (row) => when(row.last_delivery) },
  ];
  return rows.length > 0 && card("Expected deliveries", table(columns, rows));
}

function rights({ admin, grants }) {
  if (admin) return el("span.row", badge("plain", "Administrator"));
  const list = Object.entries(grants).map(([name, what]) => badge("plain", `${name}: ${what.join(", ")}`));
  return list.length ? el("span.row.tight", list) : muted("None");
}

function keyName(key) {
  if (!key) return muted("No keys");
  return key.issuer ? ["Tokens of ", el("code", key.issuer)] : el("code", key.id);
}

function render({ overview }) {
  const rows = overview.clients.flatMap((client) => {
    const keys = ["keys", "jwt", "certificates", "webhooks"].flatMap((kind) => client[kind] ?? []);
    return (keys.length ? keys : [null]).map((key, i) => ({ client, key, isFirst: i === 0 }));
  });
  const columns = [
    { title: "Client", cell: (row) => row.isFirst && el("span.name", row.client.client) },
    { title: "Rights", cell: (row) => row.isFirst && rights(row.client) },
    { title: "Key", cell: ({ key }) => keyName(key) },
    {
      title: "State",
      cell: ({ client, key }) => (client.suspended ? badge("bad", "Suspended") : key && keyBadge(key)),
    },
    { title: "Expires", cell: ({ key }) => key && when(key.expires) },
    { title: "Last used", cell: ({ key }) => key && when(key.last_used) },
  ];
  return [
    keyWarnings(overview.clients),
    card(overview.admin ? "Clients and their keys" : "Your keys", table(columns, rows)),
    scheduleCard(overview.clients),
  ];
}

export const clientsView = { id: "clients", title: "Clients", render };
