// What is published to CKAN: the list, each dataset's log, and the form that registers or edits one.
import { action } from "./action.js";
import { api, url } from "./api.js";
import { el } from "./dom.js";
import { form } from "./form.js";
import { amended, go } from "./shell.js";
import { badge, button, capital, card, count, empty, muted, notice, panel, table, when, wrap } from "./ui.js";

const [USUAL_ATTEMPTS, MAX_ATTEMPTS] = [20, 1000];
const STATUSES = {
  current: { tone: "good", text: "Published" },
  pending: { tone: "plain", text: "Pending", pollMs: 1000 },
  failing: { tone: "bad", text: "Failing", pollMs: 3000 },
  removing: { tone: "warn", text: "Being removed", pollMs: 3000 },
};
const ORIGINS = { landed: "landed table", source: "SQL source" };
const ACCESS_LEVELS = ["public", "restricted public", "non-public"].map((level) => [level, capital(level)]);

// Each row of the form is a list of [field, label, attributes].
const FORM_ROWS = [
  [
    ["title", "Title", { placeholder: "The table's name" }],
    ["name", "Name in the address", { placeholder: "From the table's name" }],
    ["owner_org", "Organisation"],
  ],
  [["notes", "Description", { rows: 3 }]],
  [
    ["contact_name", "Contact name"],
    ["contact_email", "Contact e-mail"],
    ["tag_string", "Tags", { placeholder: "With commas between" }],
  ],
  [
    ["accesslevel", "Access level", { options: ACCESS_LEVELS }],
    ["rights", "Rights"],
    ["license_id", "Licence", { placeholder: "Such as cc-by" }],
  ],
  [
    ["accrualperiodicity", "Update frequency", { placeholder: "Such as R/P1D" }],
    ["columns", "Columns", { placeholder: "All declared, or names with commas" }],
  ],
];
const BLANK = { ...Object.fromEntries(FORM_ROWS.flat().map(([name]) => [name, ""])), accesslevel: "public" };

const pathOf = (name) => url`api/_datasets/${name}`;

/** A poll leaves the SQL source alone, which is asked for the choices. */
async function load({ query, data }, isPoll) {
  const limit = query.all ? MAX_ATTEMPTS : USUAL_ATTEMPTS;
  const [list, log] = await Promise.all([
    api("api/_datasets", { query: { choices: String(!(isPoll && data)) } }),
    query.log && api(`${pathOf(query.log)}/log`, { query: { limit } }),
  ]);
  return { ...(isPoll && data), ...list, log: log && { name: query.log, ...log } };
}

const fields = (draft) =>
  FORM_ROWS.map((row) =>
    row.length > 1
      ? el(
          "div.row.fields.even",
          row.map((each) => draft.field(...each)),
        )
      : draft.field(...row[0]),
  );

function registerCard(page, choices) {
  const draft = form(page, "register", { ...BLANK, table_name: "" });
  const options = choices.map((choice) => [
    choice.table_name,
    `${choice.table_name} (${ORIGINS[choice.origin]})`,
  ]);
  const save = async () => {
    const { table_name: name, ...values } = draft.values;
    await api(pathOf(name), { method: "PUT", body: { ...values, version: 0 } });
    draft.reset();
  };
  return card(
    "Register a dataset",
    draft.element(
      save,
      { changes: true },
      el(
        "div.row.fields",
        draft.field("table_name", "Table", { options: [["", "Choose…"], ...options], required: true }),
      ),
      fields(draft),
      el("div.row", el("button.primary", "Publish")),
    ),
  );
}

/** It names the version that it began from, so that it undoes nobody else's edit or removal. */
function editPanel(page, name) {
  const dataset = page.data.datasets.find((each) => each.table_name === name && each.status !== "removing");
  const draft = form(page, `edit ${name}`, dataset && { ...dataset, columns: dataset.columns.join(", ") });
  const close = () => (draft.reset(), go(amended(page, { edit: null })));
  const title = [`Edit ${name}`, button("button", "Cancel", close)];
  if (!draft.base.table_name) return panel(title, notice("warn", "This dataset has been removed."));
  const save = async () => {
    try {
      await api(pathOf(name), { method: "PUT", body: { ...draft.changes, version: draft.base.version } });
      if (location.hash.includes("edit=")) close();
      else draft.reset();
    } catch (error) {
      if (error.status === 409) page.state.outdated = draft.base;
      throw error;
    }
  };
  // Once it has been refused for that, the other edit shows beneath this one, which may then be saved.
  if (dataset && page.state.outdated === draft.base && dataset.version !== draft.base.version) draft.rebase();
  return panel(
    title,
    draft.element(save, { changes: true }, fields(draft), el("div.row", el("button.primary", "Save"))),
  );
}

function logPanel(page, { name, attempts }) {
  const columns = [
    { title: "When", cell: (attempt) => when(attempt.time) },
    {
      title: "Outcome",
      cell: (attempt) => badge(attempt.message ? "bad" : "good", capital(attempt.outcome)),
    },
    { title: "Rows", number: true, cell: (attempt) => attempt.rows !== null && count(attempt.rows) },
    { title: "Message", cell: (attempt) => wrap(attempt.message) },
  ];
  const all = el("a.button", { href: amended(page, { all: "yes" }) }, "Show older attempts");
  return panel(
    [`Attempts for ${name}`, button("button", "Close", () => go(amended(page, { log: null, all: null })))],
    table(columns, attempts),
    attempts.length === USUAL_ATTEMPTS && !page.query.all && el("div.row", all),
  );
}

function listCard(page) {
  const { portal, datasets } = page.data;
  const changing = action(page, "change");
  const buttons = ({ table_name: name, status }) => {
    const open = (key) => () => go(amended(page, { [key]: name }));
    const call = (method, path) => () => api(path, { method });
    const ask = {
      question: `Remove ${name}?`,
      details: el(
        "p",
        "Its extracts and its resource are deleted, which ends its links. The package stays on the portal.",
      ),
      answer: "Remove the dataset",
    };
    return [
      changing.button("button", "Run now", call("POST", `${pathOf(name)}/run`), { changes: true }),
      button("button", "Log", open("log")),
      status !== "removing" && button("button", "Edit", open("edit"), { key: "edit" }),
      changing.button("button.danger", "Remove", call("DELETE", pathOf(name)), { ask, changes: true }),
    ];
  };
  const link = (dataset) =>
    el("a", { href: `${portal}/dataset/${dataset.package_id}`, rel: "noreferrer" }, dataset.title);
  const columns = [
    {
      title: "Dataset",
      cell: (each) => wrap(each.package_id ? link(each) : each.title, el("div.muted", each.table_name)),
    },
    { title: "Access level", cell: (each) => capital(each.accesslevel) },
    { title: "Columns", cell: (each) => el("span.words", each.columns.join(", ") || muted("All declared")) },
    { title: "Status", cell: ({ status }) => badge(STATUSES[status].tone, STATUSES[status].text) },
    {
      title: "Last attempt",
      cell: ({ last_attempt: last }) => [when(last?.time), last?.message && wrap(last.message)],
    },
    { title: "Actions", cell: (each) => el("div.row.tight", buttons(each)) },
  ];
  const rows = datasets.map((each) => ({ ...each, id: each.table_name }));
  return card("Datasets", changing.outcome(), table(columns, rows, "No dataset is registered."));
}

function render(page) {
  const { data, query, state } = page;
  if (!data.portal)
    return empty("Publishing is not set up. Add ", el("code", "publish"), " to landfall.json.");
  const free = data.choices.filter((choice) =>
    data.datasets.every((each) => each.table_name !== choice.table_name),
  );
  // A form opens only on data that was loaded for it, and then stays through other loads.
  if (page.isCurrent) state.editing = query.edit;
  return [
    data.source_error && notice("warn", `The SQL source cannot be listed: ${data.source_error}`),
    listCard(page),
    query.edit && query.edit === state.editing && editPanel(page, query.edit),
    query.log && data.log?.name === query.log && logPanel(page, data.log),
    free.length > 0 && registerCard(page, free),
  ];
}

export const datasetsView = {
  id: "datasets",
  title: "Publishing",
  shown: (overview) => overview.admin,
  load,
  pollMs: ({ datasets }) => Math.min(...datasets.map(({ status }) => STATUSES[status].pollMs ?? Infinity)),
  render,
};
