import { api, url, withoutEmpty } from "./api.js";
import { el } from "./dom.js";
import { filters, pager } from "./form.js";
import {
  ERRORS_A_PAGE,
  ID_FILTER,
  clientFilter,
  ofOneTable,
  pointer,
  sameTable,
  tableChooser,
  writableTables,
} from "./records.js";
import { rejectDialog, stateBadge } from "./reject.js";
import { bodies, replayButtons, replayOutcome } from "./replay.js";
import { amended, go } from "./shell.js";
import { bar } from "./traffic.js";
import { button, bytes, card, count, exactTime, muted, notice, table, when, wrap } from "./ui.js";

const PAGE_SIZE = 25;
const [USUAL_CAUSES, MAX_CAUSES] = [8, 1000];
const INDEXING_POLL_MS = 2000;
const STATES = [
  ["", "Any"],
  ["waiting", "Not replayed"],
  ["replayed", "Replayed"],
];

function load({ parts: [name], query: { id, cause, client, state, since, until, cursor, causes } }) {
  const sizes = { limit: PAGE_SIZE, max_causes: causes ? MAX_CAUSES : USUAL_CAUSES };
  return api(url`api/${name}/rejects`, {
    query: { id, cause, client, state, since, until, cursor, ...sizes },
  });
}

const inWords = (error) => [error.pointer && [pointer(error.pointer), " "], error.message];

function reasonOf({ errors, detail }) {
  if (!errors?.length) return detail;
  const others = `${errors.length === ERRORS_A_PAGE ? "at least " : ""}${errors.length - 1}`;
  return [inWords(errors[0]), errors.length > 1 && `, and ${others} more`];
}

/** Just what the list has counted: nothing that is refused from now on. */
function listedChoice({ parts: [name], query: { id, cause, client, since, until }, data, source }) {
  const newest = data.rejects[0];
  const bound = new Date(Date.parse(newest.time) + 1).toISOString();
  const reason = data.causes.find((each) => each.id === cause) ??
    newest.errors?.[0] ?? { message: newest.detail };
  return {
    name,
    place: source,
    total: data.waiting,
    selection: id
      ? { ids: [newest.id] }
      : withoutEmpty({ cause, client, since, until: bound, state: "waiting" }),
    scope: [
      id && ["Id", el("code", newest.id)],
      ["Reason", cause || id ? inWords(reason) : el("strong", "Every reason")],
      ["Client", id ? newest.client : client || el("strong", "Every client")],
      since && ["From", exactTime(since)],
      until && ["Before", exactTime(until)],
      !id && !data.complete && ["Count", el("strong", "Not final: more may be replayed")],
    ],
  };
}

function bodiesCard(page) {
  const { data, query, overview } = page;
  const open = (reject) => button("button", "Open", () => go(amended(page, { open: reject.id })));
  const columns = [
    { title: "Received", cell: (reject) => when(reject.time) },
    overview.admin && { title: "Client", cell: (reject) => reject.client },
    { title: "State", cell: stateBadge },
    { title: "Reason", cell: (reject) => wrap(reasonOf(reject)) },
    { title: "Size", number: true, cell: (reject) => bytes(reject.bytes) },
    { title: "Body", number: true, cell: open },
  ];
  const mayReplay = overview.admin && data.waiting > 0 && data.rejects.length > 0 && !query.cursor;
  const everyReason = el("a.button", { href: amended(page, { cause: null, cursor: null }) }, "Every reason");
  return card(
    [
      query.cause ? "Bodies refused for this reason" : "Refused bodies",
      muted(`${bodies(data.count)}, ${count(data.waiting)} not replayed`),
      query.cause && everyReason,
    ],
    mayReplay && replayButtons(page, listedChoice(page), `Replay ${bodies(data.waiting)}…`),
    !query.open && replayOutcome(page, page.source),
    table(columns, data.rejects, "No refused body matches."),
    pager(page, data.next),
  );
}

function causesCard(page) {
  const { causes, cause_count: total } = page.data;
  const choice = (cause) => {
    const isChosen = cause.id === page.query.cause;
    const choose = () => go(amended(page, { cause: !isChosen && cause.id, cursor: null }));
    const content = [
      wrap(inWords(cause)),
      el("span", bar(cause.count / causes[0].count, "width")),
      el("strong", count(cause.count)),
    ];
    return button("button.cause", content, choose, { key: cause.id, "aria-pressed": String(isChosen) });
  };
  const rest = page.query.causes
    ? muted(`These are the commonest of ${count(total)}. Narrow the search to see others.`)
    : el("a.button", { href: amended(page, { causes: "all" }) }, `Show all ${count(total)} reasons`);
  return card(
    ["Commonest reasons", muted("Choose one to see its bodies")],
    el("div", causes.map(choice)),
    total > causes.length && el("div.row", rest),
  );
}

function render(page) {
  const { data, query, isCurrent } = page;
  const listed = data?.rejects.find((reject) => reject.id === query.open);
  return [
    filters(
      page,
      [ID_FILTER, clientFilter(page.overview), ["state", "State", { options: STATES }]],
      tableChooser(page),
    ),
    data?.complete === false && notice("warn", "The quarantine is still being read, so there may be more."),
    data?.causes.length > 0 && causesCard(page),
    // Until the list has followed the address, no button is offered that would act on the list before.
    isCurrent && bodiesCard(page),
    query.open && data && rejectDialog(page, query.open, listed),
  ];
}

function mostRefused(overview) {
  const refused = (each) => each.months.reduce((sum, month) => sum + month.rejected + month.refused, 0);
  return writableTables(overview).reduce((most, each) => (refused(each) > refused(most) ? each : most));
}

export const rejectsView = {
  ...ofOneTable,
  id: "rejects",
  title: "Rejects",
  defaults: (overview, lastParts) => [(sameTable(overview, lastParts) ?? mostRefused(overview)).name],
  load,
  local: ["open"],
  pollMs: (data) => !data.complete && INDEXING_POLL_MS,
  render,
};
