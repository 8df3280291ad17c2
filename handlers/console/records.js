// What the views of a table's records share.
import { action } from "./action.js";
import { refusal, send, url } from "./api.js";
import { el } from "./dom.js";
import { jsonChildren } from "./places.js";
import { address, go } from "./shell.js";
import { capital, count, field, muted, notice, plural, select, table, wrap } from "./ui.js";

export const ERRORS_A_PAGE = 100;
const PREVIEW_ROWS = 10;

export const writableTables = (overview) => overview.tables.filter((each) => each.may_write);

export const chosenTable = ({ overview, parts }) =>
  overview.tables.find(({ name }) => name.toLowerCase() === parts[0].toLowerCase()) ?? {};

/** The table that the user last looked at, if it can be written. */
export const sameTable = (overview, lastParts) =>
  writableTables(overview).find(({ name }) => name === lastParts[0]);

/** For a view at #/{id}/{table}. */
export const ofOneTable = {
  shown: (overview) => writableTables(overview).length > 0,
  defaults: (overview, lastParts) => [(sameTable(overview, lastParts) ?? writableTables(overview)[0]).name],
  early: true,
};

/** Filters carry over to the other table, but not what names a place in this one. */
export function tableChooser({ view, overview, parts, query }) {
  const options = writableTables(overview).map(({ name }) => [name, name]);
  const { client, state, since, until } = query;
  const choose = (name) => go(address(view.id, [name], { client, state, since, until }));
  return field("Table", select(options, parts[0], choose));
}

export const ID_FILTER = ["id", "Id", { placeholder: "From a reply", size: 40 }];

export function clientFilter({ admin, clients, tables }) {
  const senders = tables.flatMap((each) => each.by_client);
  const names = [...new Set([...clients, ...senders].map((each) => each.client))].sort();
  return admin && ["client", "Client", { options: [["", "Any"], ...names.map((name) => [name, name])] }];
}

export const pointer = (text) => (text ? el("code", text) : muted("(the whole)"));

/**
 * The gateway lists errors a page at a time. This gives {errors, more}: all that have been fetched, and the
 * way to the rest. fetchPage(skip) gives the next page, and `subject` is whatever the errors are of.
 */
export function allErrors(page, subject, first, fetchPage) {
  const listing = action(page, "errors", subject);
  const { errors, last } = listing.result ?? { errors: first, last: first };
  const addPage = async () => {
    const next = await fetchPage(errors.length);
    return { errors: [...errors, ...next], last: next };
  };
  const more = last.length === ERRORS_A_PAGE && [
    el(
      "div.row",
      muted(`These are the first ${count(errors.length)} problems.`),
      listing.button("button", "List more", addPage, { keeps: true }),
    ),
    listing.error && notice("bad", listing.error.message),
  ];
  return { errors, more };
}

export function errorTable(errors, placeCell = (error) => error.line) {
  const columns = [
    errors.some((error) => error.line) && { title: "Line", cell: placeCell },
    { title: "Field", cell: (error) => pointer(error.pointer) },
    { title: "Problem", cell: (error) => wrap(error.message) },
    { title: "Record", number: true, cell: (error) => error.record !== undefined && count(error.record + 1) },
  ];
  return errors.length > 0 && table(columns, errors);
}

/**
 * Sends {body, headers} as it is. With a `fileName`, the gateway works out the format. Gives the reply if the
 * body was judged, and otherwise throws.
 */
export async function post(name, { fileName, ...content }, query) {
  const [method, path] = fileName ? ["PUT", url`api/${name}/${fileName}`] : ["POST", url`api/${name}`];
  const reply = await send(path, { method, query, ...content });
  if (reply.body?.accepted === undefined) throw refusal(reply);
  return reply;
}

export const judge = async (name, content) => ({
  ...(await post(name, content, { dry_run: true, preview: PREVIEW_ROWS })),
  fetchErrors: async (skip) =>
    (await post(name, content, { dry_run: true, skip_errors: skip })).body.errors ?? [],
});

function previewTable({ text, body }) {
  const source = ({ start, end }) => text.slice(start, end);
  const list = [...jsonChildren(text)].find(({ key }) => key === "preview");
  if (!list || !body.preview.length) return null;
  const cellsOf = (row) =>
    text[row.start] === "{" ? [...jsonChildren(text, row)] : [{ ...row, key: "Value" }];
  const rows = [...jsonChildren(text, list)].map(
    (row) => new Map(cellsOf(row).map((cell) => [cell.key, source(cell)])),
  );
  const titles = [...new Set(rows.flatMap((row) => [...row.keys()]))];
  const shown = (value) => (value === "null" ? muted("null") : value && el("code", value));
  const grid = table(
    titles.map((title) => ({ title, cell: (row) => shown(row.get(title)) })),
    rows,
  );
  const heading = rows.length < body.accepted ? `The first ${plural(rows.length, "row")}` : "The rows";
  return el(
    "div.stack.preview",
    { role: "region", tabindex: 0, "aria-label": "Preview" },
    el("h3", `${heading}, as they would land`),
    grid,
  );
}

const hasFaults = ({ status, body }) => status >= 300 || body.rejected > 0 || Boolean(body.detail);

export function toneOf(reply) {
  const { accepted, blocked } = reply.body;
  if (hasFaults(reply)) return accepted ? "warn" : "bad";
  return accepted && !blocked ? "good" : "warn";
}

/** The records of an unreadable body have not been counted. */
export const blockedNote = ({ status, body }, verb) =>
  status !== 400 &&
  body.blocked > 0 &&
  `${plural(body.blocked, "record")} ${verb} dropped, as the gateway blocks the person concerned. `;

function headline(reply) {
  const { status, body } = reply;
  const landing = `${plural(body.accepted, "record")} would land`;
  if (!hasFaults(reply))
    return body.accepted
      ? `Valid: ${landing}.`
      : `Nothing would land${body.blocked ? "" : ": it holds no records"}.`;
  return body.accepted
    ? `Partly valid (${status}): ${landing}, and ${count(body.rejected)} would be refused.`
    : `Refused (${status}): nothing would land.`;
}

/** Shows what judge() gave. */
export function verdict(page, reply) {
  const { body } = reply;
  const { errors, more } = allErrors(page, reply, body.errors ?? [], reply.fetchErrors);
  return [
    notice(
      toneOf(reply),
      el("strong", `${headline(reply)} `),
      blockedNote(reply, "would be"),
      !errors.length && body.detail && capital(body.detail),
    ),
    errorTable(errors),
    more,
    previewTable(reply),
  ];
}

export const FORMATS = {
  "application/json": "JSON",
  "application/x-ndjson": "JSON Lines",
  "text/csv": "CSV",
  "text/tab-separated-values": "TSV",
  "application/xml": "XML",
};
