// Erasure of a person's records. The values stay out of the address, which browsers and proxies keep.
import { action } from "./action.js";
import { api, url } from "./api.js";
import { el } from "./dom.js";
import { form } from "./form.js";
import { amended } from "./shell.js";
import {
  badge,
  bytes,
  capital,
  card,
  count,
  empty,
  facts,
  muted,
  notice,
  panel,
  plural,
  table,
  when,
  wrap,
} from "./ui.js";

const POLL_MS = 500;
const [USUAL_PAST, MAX_PAST] = [20, 1000];
const TONES = { done: "good", failed: "bad" };

const isOver = (status) => status.state in TONES;
const people = (number) => plural(number, "person", "people");

/** The report is of the erasure in the address, or else of the count or erasure that this page last began. */
async function load({ query, state }) {
  const id = query.id ?? state.begun;
  const [{ erasures }, report] = await Promise.all([
    api("api/_erasures", { query: { limit: query.all ? MAX_PAST : USUAL_PAST } }),
    id &&
      api(url`api/_erasures/${id}`).catch((error) =>
        query.id || error.status !== 404 ? Promise.reject(error) : null,
      ),
  ]);
  return { erasures, report };
}

function headline(status) {
  const { state, dry_run: isCount, progress } = status;
  const found = `${plural(status.records, "record")} of ${people(status.subjects)}`;
  if (state === "done")
    return notice(isCount ? "plain" : "good", el("strong", `${isCount ? "Found" : "Erased"} ${found}.`));
  if (state === "failed")
    return notice(
      "bad",
      `It did not finish everywhere, and ${isCount ? "found" : "erased"} ${found}.`,
      status.error && ` ${capital(status.error)}`,
    );
  const sofar =
    progress?.step &&
    `: ${progress.step}, after ${plural(progress.files, "file")} and ${bytes(progress.bytes)}`;
  return el("div.row", el("progress", { "aria-label": "Progress" }), isCount ? "Counting" : "Erasing", sofar);
}

function collateral({ places }) {
  const files = places
    .filter(({ place }) => place === "unparsed rejects")
    .reduce((sum, each) => sum + each.files, 0);
  return (
    files > 0 &&
    notice(
      "warn",
      `A reject that cannot be read is deleted whole, with anyone else's records in it: ${count(files)} here.`,
    )
  );
}

function report(status) {
  const columns = [
    { title: "Table", cell: (place) => place.table },
    { title: "Place", cell: (place) => wrap(capital(place.place), place.where && [" ", muted(place.where)]) },
    { title: "Records", number: true, cell: (place) => count(place.records) },
    { title: "Files", number: true, cell: (place) => count(place.files) },
    status.places.some((place) => place.error) && { title: "Failure", cell: (place) => wrap(place.error) },
  ];
  const outOfReach = ({ table: name, where, reason }) =>
    notice(
      "warn",
      el("strong", `Out of reach: ${[name, where].filter(Boolean).join(" in ")}. `),
      capital(reason),
    );
  return [
    headline(status),
    status.places.length > 0 && table(columns, status.places),
    collateral(status),
    status.unreachable.map(outOfReach),
  ];
}

function formCard(page, tables) {
  const draft = form(page, "subjects", { text: "", table: "", block: false });
  const { text, table: only, block } = draft.values;
  const values = text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  const counting = action(page, "count", text, only);
  const erasing = action(page, "erase", text, only);
  const begin = (order) => async () => {
    if (!values.length) throw new Error("Give at least one value.");
    const body = { values, ...(only && { tables: [only] }), ...order };
    page.state.begun = (await api("api/_erasures", { method: "POST", body })).id;
    history.replaceState(null, "", amended(page, { id: null }));
    return page.state.begun;
  };
  const isOwn =
    page.data.report &&
    page.data.report.id === page.state.begun &&
    [counting.result, erasing.result].includes(page.state.begun);
  const status = isOwn && page.data.report;
  const ask = status?.state === "done" &&
    status.dry_run && {
      question: `Erase ${plural(status.records, "record")} of ${people(status.subjects)}?`,
      details: [
        facts([
          ["Tables", status.tables.join(", ")],
          ["Later records", block ? "Dropped as they arrive" : "Land as usual"],
        ]),
        collateral(status),
        notice(
          "warn",
          "This cannot be undone. Records of theirs that have come since the count are erased too.",
        ),
      ],
      answer: "Erase for good",
    };
  return card(
    "Erase a person",
    draft.field("text", "Values that name them, one to a line", {
      rows: 4,
      spellcheck: "false",
      autocomplete: "off",
    }),
    el(
      "div.row.fields",
      draft.field("table", "Table", {
        options: [["", "Every table"], ...tables.map(({ name, subject }) => [name, `${name} (${subject})`])],
      }),
      draft.field("block", "Drop their later records too", { type: "checkbox" }),
    ),
    el(
      "div.row",
      counting.button(ask ? "button" : "button.primary", "Count", begin({ dry_run: true }), {
        changes: true,
      }),
      ask &&
        erasing.button("button.danger", `Erase ${plural(status.records, "record")}…`, begin({ block }), {
          ask,
          changes: true,
        }),
    ),
    el(
      "div.stack",
      { role: "status" },
      [counting, erasing].map(({ error }) => error && notice("bad", capital(error.message))),
      status && report(status),
    ),
  );
}

function pastCard(page) {
  const { erasures } = page.data;
  const columns = [
    { title: "Begun", cell: (status) => when(status.created) },
    { title: "By", cell: (status) => status.actor },
    { title: "People", number: true, cell: (status) => count(status.subjects) },
    { title: "Records", number: true, cell: (status) => count(status.records) },
    { title: "State", cell: ({ state }) => badge(TONES[state] ?? "plain", capital(state)) },
    { title: "Report", number: true, cell: ({ id }) => el("a", { href: amended(page, { id }) }, "Open") },
  ];
  const all = el("a.button", { href: amended(page, { all: "yes" }) }, "Show older ones");
  return card(
    "Earlier erasures",
    table(columns, erasures, "None yet."),
    erasures.length === USUAL_PAST && !page.query.all && el("div.row", all),
  );
}

function render(page) {
  const tables = page.overview.tables.filter((each) => each.subject);
  const opened = page.query.id && page.isCurrent && page.data.report;
  return [
    tables.length
      ? formCard(page, tables)
      : empty(
          "No table says whose its records are. Give one a ",
          el("code", "subject"),
          " in landfall.json.",
        ),
    opened &&
      panel(
        [`Report of ${opened.id}`, el("a.button", { href: amended(page, { id: null }) }, "Close")],
        report(opened),
      ),
    pastCard(page),
  ];
}

export const erasureView = {
  id: "erasure",
  title: "Erasure",
  shown: (overview) => overview.admin,
  load,
  pollMs: ({ erasures, report: status }) =>
    [...erasures, status].some((each) => each && !isOver(each)) && POLL_MS,
  render,
};
