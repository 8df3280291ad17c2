import { api } from "./api.js";
import { el } from "./dom.js";
import { filters, pager } from "./form.js";
import { badge, capital, card, exactTime, muted, table, wrap } from "./ui.js";

const PAGE_SIZE = 50;
const TONES = { ok: "good", failed: "bad" };
const KINDS = "key policy schema settings rejects erasure table file extract dataset state audit".split(" ");

function actor(entry) {
  const more = [entry.key && `key ${entry.key}`, entry.sudo_user && `as ${entry.sudo_user}`, entry.address];
  return [
    el("span.name", entry.actor),
    el(
      "div.muted",
      [entry.actor_type !== entry.actor && entry.actor_type, ...more].filter(Boolean).join(", "),
    ),
  ];
}

function detail([key, value]) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const isDigest = key === "sha256";
  return el("div.muted", { title: isDigest && text }, `${key}: ${isDigest ? `${text.slice(0, 12)}…` : text}`);
}

const object = ({ object: name, details }) => wrap(name, Object.entries(details ?? {}).map(detail));

function render(page) {
  const kinds = [["", "Any"], ...KINDS.map((kind) => [kind, capital(kind)])];
  const columns = [
    { title: "Time", cell: (entry) => exactTime(entry.time) },
    { title: "Actor", cell: actor },
    { title: "Action", cell: (entry) => wrap(el("code", entry.action)) },
    { title: "Object", cell: object },
    {
      title: "Outcome",
      cell: ({ outcome }) => badge(TONES[outcome] ?? "plain", outcome === "ok" ? "Done" : capital(outcome)),
    },
  ];
  return [
    filters(page, [
      ["actor", "Actor"],
      ["action", "Action", { options: kinds }],
      ["object", "Object"],
    ]),
    page.isCurrent &&
      card(
        ["Entries", muted("Newest first")],
        table(columns, page.data.entries, "No entry matches."),
        pager(page, page.data.next),
      ),
  ];
}

export const auditView = {
  id: "audit",
  title: "Audit trail",
  shown: (overview) => overview.admin,
  early: true,
  load: ({ query: { actor, action, object, since, until, cursor } }) =>
    api("api/_audit", { query: { actor, action, object, since, until, cursor, limit: PAGE_SIZE } }),
  render,
};
