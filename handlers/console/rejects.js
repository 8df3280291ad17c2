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
  load,
  notice,
  plural,
  table,
  when,
} from "./ui.js";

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
  const reject = await api(url`/api/${page.name}/rejects/${id}`);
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
  return [pointer(first.pointer), ` ${first.message}`, others.length > 0 && `, and ${others.length} more`];
}

function drawList(page) {
  const ids = page.cause && new Set(page.cause.ids);
  const opener = (reject) => el("button", { onclick: () => showReject(page, reject.id) }, "Open");
  const columns = [
    { title: "Received", cell: (reject) => when(reject.time) },
    { title: "Client", cell: (reject) => reject.client },
    { title: "State", cell: stateBadge },
    { title: "Reason", cell: (reject) => el("span.wrap", reasonOf(reject)) },
    { title: "Size", number: true, cell: (reject) => bytes(reject.bytes) },
    { title: "Body", number: true, cell: opener },
  ];
  fill(
    page.list,
    table(
      columns,
      page.rejects.filter((reject) => !ids || ids.has(reject.id)),
    ),
  );
}

function drawBodies(page) {
  const { cause } = page;
  drawList(page);
  const controls = cause
    ? replayControls(page, `Replay these ${cause.ids.length}`, { ids: cause.ids })
    : replayControls(page, "Replay all", { all: true });
  fill(page.bodies, card(cause ? "Bodies refused for this reason" : "Refused bodies", controls, page.list));
}

function causesCard(page) {
  const causes = [...page.causes.values()].sort((a, b) => b.count - a.count).slice(0, 10);
  const choose = (cause) => {
    page.cause = page.cause === cause ? null : cause;
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", causes[i] === page.cause));
    drawBodies(page);
  };
  const buttons = causes.map((cause) =>
    el(
      "button.cause",
      { "aria-pressed": "false", onclick: () => choose(cause) },
      el("span.wrap", cause.pointer && [pointer(cause.pointer), " "], cause.message),
      el("span.track", bar(cause.count / causes[0].count, "width")),
      el("strong", count(cause.count)),
    ),
  );
  const scope = page.next ? `, in the first ${count(page.rejects.length)} bodies` : "";
  return card(`Commonest reasons${scope}`, el("div", buttons));
}

function addCauses(page, causes) {
  for (const cause of causes) {
    const key = JSON.stringify([cause.pointer, cause.keyword, cause.message]);
    const known = page.causes.get(key) ?? { count: 0, ids: [] };
    page.causes.set(key, { ...cause, count: known.count + cause.count, ids: [...known.ids, ...cause.ids] });
  }
}

async function readMore(page) {
  const cursor = page.next ? url`&cursor=${page.next}` : "";
  const reply = await api(url`/api/${page.name}/rejects?limit=200` + cursor);
  page.rejects.push(...reply.rejects);
  page.rejects.sort((a, b) => b.id.localeCompare(a.id));
  page.next = reply.next;
  page.cause = null;
  addCauses(page, reply.causes);
  if (!page.rejects.length && !page.next) return notice("good", `Nothing refused is kept for ${page.name}.`);
  drawBodies(page);
  const more =
    page.next &&
    el(
      "div.row",
      action("button", "Load more", page.slot, () => readMore(page)),
    );
  return [causesCard(page), page.bodies, more, page.dialog];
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
    const dialog = el("dialog", { "aria-label": "Refused body" });
    const page = { name, mayReplay: overview.admin, rejects: [], causes: new Map() };
    load(slot, () => readMore({ ...page, slot, dialog, bodies: el("div"), list: el("div") }));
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
