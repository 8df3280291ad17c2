import { api, url } from "./api.js";
import { errorTable, pointer, tableChooser, writableTables } from "./records.js";
import { registerView } from "./shell.js";
import { bar } from "./traffic.js";
import {
  action,
  badge,
  bytes,
  card,
  count,
  el,
  facts,
  fill,
  later,
  load,
  muted,
  notice,
  plural,
  table,
  when,
} from "./ui.js";

const PAGE_SIZE = 25;

const readReject = (page, id) => api(url`/api/${page.name}/rejects/${id}`);

function replaySummary(outcome, isTrial) {
  const parts = [
    `${count(outcome.landed)} ${isTrial ? "would land" : "landed"} (${plural(outcome.records, "record")})`,
    outcome.still_invalid && `${count(outcome.still_invalid)} still invalid`,
    outcome.already_replayed && `${count(outcome.already_replayed)} replayed before`,
    outcome.failed && `${count(outcome.failed)} failed`,
  ];
  const tone = outcome.failed ? "bad" : outcome.still_invalid ? "warn" : "good";
  return notice(tone, `${parts.filter(Boolean).join(", ")}.`);
}

/** `choice` is {ids} or {all}. */
function replayControls(page, label, choice) {
  if (!page.mayReplay) return null;
  const result = el("div.stack", { role: "status" });
  const replay = async (isTrial) => {
    const body = { ...choice, dry_run: isTrial };
    const outcome = await api(url`/api/${page.name}/rejects/replay`, { method: "POST", body });
    if (!isTrial) markReplayed(page, outcome.results);
    return replaySummary(outcome, isTrial);
  };
  const buttons = [
    action("button.primary", label, result, () => replay(false)),
    action("button", "Dry run", result, () => replay(true)),
  ];
  return [el("div.row", buttons), result];
}

function markReplayed(page, results) {
  const landed = new Set(results.filter((each) => each.outcome === "landed").map((each) => each.id));
  for (const reject of page.rejects) reject.replayed ||= landed.has(reject.id);
  drawList(page);
}

async function openReject(page, id) {
  const reject = await readReject(page, id);
  const about = facts([
    ["Id", el("code", reject.id)],
    ["Client", reject.client],
    ["Received", reject.time],
    ["Schema version", reject.schema_version],
    ["Content type", reject.content_type ?? "None"],
    ["Size", bytes(reject.bytes)],
  ]);
  return [
    about,
    notice("bad", reject.detail),
    errorTable(reject.errors),
    el("pre", { tabindex: 0, role: "region", "aria-label": "Body" }, reject.body),
    reject.truncated && notice("plain", "Only the start of the body is shown."),
    replayControls(page, "Replay", { ids: [id] }),
  ];
}

function showReject(page, id) {
  const content = el("div.stack");
  const close = el("button", { onclick: () => page.dialog.close() }, "Close");
  fill(page.dialog, card(["Refused body", close], content)).showModal();
  load(content, () => openReject(page, id));
}

function stateBadge(reject) {
  if (reject.replayed) return badge("good", "Replayed");
  return reject.zone === "bad_files" ? badge("bad", "Unreadable") : badge("warn", "Invalid");
}

function reasonOf(reject) {
  const [first, ...others] = reject.errors ?? [];
  if (!first) return reject.detail;
  return [
    first.pointer && [pointer(first.pointer), " "],
    first.message,
    others.length > 0 && `, and ${others.length} more`,
  ];
}

function drawList(page) {
  const opener = (reject) => el("button", { onclick: () => showReject(page, reject.id) }, "Open");
  const columns = [
    { title: "Received", cell: (reject) => when(reject.time) },
    { title: "Client", cell: (reject) => reject.client },
    { title: "State", cell: stateBadge },
    { title: "Reason", cell: (reject) => el("span.wrap", reasonOf(reject)) },
    { title: "Size", number: true, cell: (reject) => bytes(reject.bytes) },
    { title: "Body", number: true, cell: opener },
  ];
  fill(page.list, table(columns, page.rejects));
}

const readPage = (page, cursor = "") =>
  api(url`/api/${page.name}/rejects?limit=${PAGE_SIZE}&cursor=${cursor}`);

/** The two sources of bodies. Each gives {rejects, more}, where more() gives the next such, if there is one. */
function allBodies(page, { rejects, next }) {
  return { rejects, more: next && (async () => allBodies(page, await readPage(page, next))) };
}

async function bodiesOf(page, ids) {
  const rejects = await Promise.all(ids.slice(0, PAGE_SIZE).map((id) => readReject(page, id)));
  return { rejects, more: ids.length > PAGE_SIZE && (() => bodiesOf(page, ids.slice(PAGE_SIZE))) };
}

function bodiesCard(whole, title, replayLabel, choice, first) {
  const page = { ...whole, rejects: [], list: el("div") };
  const footer = el("div.row");
  const add = ({ rejects, more }) => {
    page.rejects.push(...rejects);
    drawList(page);
    return more && action("button", "Load more", footer, async () => add(await more()));
  };
  return card(title, replayControls(page, replayLabel, choice), page.list, fill(footer, add(first)));
}

/** A cause counts all its bodies, and names only the newest. */
async function bodiesFor(page, cause) {
  if (!cause)
    return bodiesCard(
      page,
      "Refused bodies",
      "Replay all",
      { all: true },
      allBodies(page, await readPage(page)),
    );
  const { ids } = cause;
  const label = `Replay ${cause.count > ids.length ? "the newest" : "these"} ${ids.length}`;
  return bodiesCard(page, "Bodies refused for this reason", label, { ids }, await bodiesOf(page, ids));
}

function causesCard(causes, onchoose) {
  let chosen;
  const choose = (cause) => {
    chosen = chosen === cause ? null : cause;
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", causes[i] === chosen));
    onchoose(chosen);
  };
  const buttons = causes.map((cause) =>
    el(
      "button.cause",
      { "aria-pressed": "false", onclick: () => choose(cause) },
      el("span.wrap", cause.pointer && [pointer(cause.pointer), " "], cause.message),
      el("span", bar(cause.count / causes[0].count, "width")),
      el("strong", count(cause.count)),
    ),
  );
  return card(["Commonest reasons", muted("Choose one to see its bodies")], el("div", buttons));
}

async function rejectsOf(name, mayReplay) {
  const page = { name, mayReplay, dialog: el("dialog", { "aria-label": "Refused body" }) };
  const { rejects, causes, complete } = await readPage(page);
  const partial = !complete && notice("warn", "The quarantine is still being read. Refresh for the rest.");
  if (!rejects.length) return partial || notice("good", `Nothing refused is kept for ${name}.`);
  const bodies = later(() => bodiesFor(page));
  const onchoose = (cause) => load(bodies, () => bodiesFor(page, cause));
  return [partial, causes.length > 0 && causesCard(causes, onchoose), bodies, page.dialog];
}

function mostRejected(overview, names) {
  const rejected = (each) => each.months.reduce((sum, month) => sum + month.rejected, 0);
  const tables = overview.tables.filter((each) => names.includes(each.name));
  return tables.reduce((most, each) => (rejected(each) > rejected(most) ? each : most)).name;
}

function render({ overview, parts }) {
  const names = writableTables(overview);
  const slot = el("div.stack");
  const open = (name) => {
    history.replaceState(null, "", url`#/rejects/${name}`);
    load(slot, () => rejectsOf(name, overview.admin));
  };
  const first = names.includes(parts[0]) ? parts[0] : mostRejected(overview, names);
  open(first);
  return [el("div.row", tableChooser(names, first, open)), slot];
}

registerView({
  id: "rejects",
  rank: 2,
  title: "Rejects",
  shown: (overview) => writableTables(overview).length,
  render,
});
