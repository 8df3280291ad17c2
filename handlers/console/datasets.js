// What is published to CKAN: the list, each dataset's log, and the form that registers or edits one.
import { api, url } from "./api.js";
import { registerView } from "./shell.js";
import { action, badge, card, count, el, empty, field, fill, load, notice, select, table, when } from "./ui.js";

const POLL_MS = 1000;
const STATUSES = {
  current: ["good", "Published"],
  pending: ["plain", "Pending"],
  failing: ["bad", "Failing"],
  removing: ["warn", "Being removed"],
};
const ORIGINS = { landed: "landed table", source: "SQL source" };
const ACCESS_LEVELS = ["public", "restricted public", "non-public"].map((level) => [level, level]);

// Each row of the form is a list of [field, label, hint].
const FORM_ROWS = [
  [["title", "Title", "The table's name"], ["name", "Name in the address", "From the table's name"], ["owner_org", "Organisation"]],
  [["notes", "Description"]],
  [["contact_name", "Contact name"], ["contact_email", "Contact e-mail"], ["tag_string", "Tags", "With commas between"]],
  [["accesslevel", "Access level"], ["rights", "Rights"], ["license_id", "Licence", "Such as cc-by"]],
  [["accrualperiodicity", "Update frequency", "Such as R/P1D"], ["columns", "Columns", "All declared, or names with commas"]],
];

const pathOf = (dataset) => url`/api/_datasets/${dataset.table_name}`;

function control(name, hint, value) {
  if (name === "accesslevel") return select(ACCESS_LEVELS, value);
  if (name === "notes") return el("textarea", { rows: 3 }, value);
  return el("input", { value: [value].flat().join(", "), placeholder: hint });
}

/** Names the version that the form began from, so that it undoes nobody else's edit or removal. */
function formCard(choices, dataset, refresh) {
  const options = choices.map((choice) => [choice.table_name, `${choice.table_name} (${ORIGINS[choice.origin]})`]);
  const chooser = select([["", "Choose…"], ...options], "");
  chooser.required = true;
  const inputs = [];
  const entry = ([name, label, hint]) => {
    const input = control(name, hint, dataset?.[name]);
    inputs.push({ name, input, before: input.value });
    return field(label, input);
  };
  const result = el("div.stack", { role: "status" });
  async function save() {
    const changed = inputs.filter(({ input, before }) => !dataset || input.value !== before);
    const body = Object.fromEntries(changed.map(({ name, input }) => [name, input.value]));
    body.version = dataset?.version ?? 0;
    await api(pathOf(dataset ?? { table_name: chooser.value }), { method: "PUT", body });
    refresh();
  }
  const onsubmit = (event) => {
    event.preventDefault();
    load(result, save);
  };
  return card(
    dataset ? `Edit ${dataset.table_name}` : "Register a dataset",
    el(
      "form.stack",
      { onsubmit },
      !dataset && el("div.row", field("Table", chooser)),
      FORM_ROWS.map((row) => (row.length > 1 ? el("div.row", row.map(entry)) : entry(row[0]))),
      el("div.row", el("button.primary", dataset ? "Save" : "Publish")),
      result,
    ),
  );
}

async function logCard(dataset) {
  const { attempts } = await api(`${pathOf(dataset)}/log`);
  const columns = [
    { title: "When", cell: (attempt) => when(attempt.time) },
    { title: "Outcome", cell: (attempt) => badge(attempt.message ? "bad" : "good", attempt.outcome) },
    { title: "Rows", number: true, cell: (attempt) => attempt.rows !== null && count(attempt.rows) },
    { title: "Message", cell: (attempt) => el("span.wrap", attempt.message) },
  ];
  return card(`Attempts for ${dataset.table_name}`, table(columns, attempts));
}

function removalCard(dataset, refresh) {
  const result = el("div.stack", { role: "status" });
  const remove = () => api(pathOf(dataset), { method: "DELETE" }).then(refresh);
  return card(
    `Remove ${dataset.table_name}?`,
    el("p", "Its extracts and its resource are deleted, which ends its links. The package stays on the portal."),
    el("div.row", action("button.danger", "Remove the dataset", result, remove)),
    result,
  );
}

/** The list follows pending runs by itself, so that the form beside it keeps what has been typed. */
function listCard({ portal, datasets }, detail, refresh) {
  const list = el("div");
  let timer;
  const reload = async () => draw((await api("/api/_datasets?choices=false")).datasets);
  const run = (dataset) => api(`${pathOf(dataset)}/run`, { method: "POST" }).then(reload);
  const buttons = (dataset) => [
    action("button", "Run now", detail, () => run(dataset)),
    action("button", "Log", detail, () => logCard(dataset)),
    action("button", "Edit", detail, () => formCard([], dataset, refresh)),
    action("button", "Remove", detail, () => removalCard(dataset, refresh)),
  ];
  const link = (dataset) => el("a", { href: `${portal}/dataset/${dataset.package_id}`, rel: "noreferrer" }, dataset.title);
  const columns = [
    { title: "Table", cell: (dataset) => dataset.table_name },
    { title: "On the portal", cell: (dataset) => (dataset.package_id ? link(dataset) : dataset.title) },
    { title: "Status", cell: (dataset) => badge(...STATUSES[dataset.status]) },
    { title: "Last attempt", cell: ({ last_attempt: last }) => [when(last?.time), last?.message && el("div.wrap", last.message)] },
    { title: "Actions", cell: (dataset) => el("div.row.tight", buttons(dataset)) },
  ];
  function draw(rows) {
    fill(list, table(columns, rows, "No dataset is registered."));
    clearTimeout(timer);
    if (rows.some((dataset) => dataset.status === "pending"))
      timer = setTimeout(() => list.isConnected && reload().catch((error) => fill(list, notice("bad", error.message))), POLL_MS);
  }
  draw(datasets);
  return card("Datasets", list);
}

async function render({ refresh }) {
  const state = await api("/api/_datasets");
  if (!state.portal) return empty("Publishing is not set up. Add ", el("code", "publish"), " to landfall.json.");
  const free = state.choices.filter((choice) => state.datasets.every((each) => each.table_name !== choice.table_name));
  const detail = el("div.stack");
  return [
    state.source_error && notice("warn", `The SQL source cannot be listed: ${state.source_error}`),
    listCard(state, detail, refresh),
    detail,
    free.length > 0 && formCard(free, null, refresh),
  ];
}

registerView({ id: "datasets", rank: 7, title: "Publishing", shown: (overview) => overview.admin, render });
