import { registerView } from "./shell.js";
import { badge, card, el, muted, notice, secondsUntil, table, when } from "./ui.js";

const SOON_SECONDS = 14 * 86400;
const secondsLeft = (key) => (key.expires ? secondsUntil(key.expires) : Infinity);

function keyBadge(key) {
  if (key.status === "expired") return badge("bad", "Expired");
  if (key.status === "pending") return badge("plain", "Not yet valid");
  return secondsLeft(key) < SOON_SECONDS ? badge("warn", "Expires soon") : badge("good", "Active");
}

/** A key that ends is no cause for alarm if the client has one that lasts longer. */
export function keyWarnings(clients) {
  return clients.map(({ client, keys }) => {
    const last = [...keys].sort((a, b) => secondsLeft(a) - secondsLeft(b) || 0).at(-1);
    if (!last || Math.abs(secondsLeft(last)) >= SOON_SECONDS) return null;
    const verb = secondsLeft(last) > 0 ? " expires " : " expired ";
    return notice(
      "warn",
      "The last key of ",
      el("a", { href: "#/clients" }, client),
      verb,
      when(last.expires),
      ".",
    );
  });
}

function rights({ admin, grants }) {
  if (admin) return badge("plain", "Administrator");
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
  return card(overview.admin ? "Clients and their keys" : "Your keys", table(columns, rows));
}

registerView({ id: "clients", rank: 5, title: "Clients", live: true, render });
