import { action } from "./action.js";
import { api, root, url } from "./api.js";
import { el } from "./dom.js";
import { form } from "./form.js";
import { indented } from "./places.js";
import { FORMATS, ofOneTable, pointer, tableChooser } from "./records.js";
import { address } from "./shell.js";
import { badge, bytes, capital, card, code, empty, facts, muted, notice, table, wrap } from "./ui.js";

const FATES = { dropped: "Dropped", hashed: "Hashed" };

function need({ pointer: path, required }) {
  if (path.endsWith("/*")) return muted("Each");
  return required ? badge("plain", "Required") : muted(required === null ? "Sometimes" : "Optional");
}

function landing({ column, column_type: type, transform }) {
  return [
    column && [el("code", column), " ", muted(type), " "],
    transform && badge("warn", FATES[transform]),
  ];
}

function fieldsCard({ fields, complete }) {
  const rows = fields.filter((each) => each.pointer);
  const columns = [
    {
      title: "Field",
      cell: (row) => wrap(pointer(row.pointer), row.description && el("div.muted", row.description)),
    },
    { title: "Type", cell: (row) => capital(row.type) },
    { title: "Needed", cell: need },
    { title: "Limits", cell: (row) => row.limits.length > 0 && wrap(capital(row.limits.join("; "))) },
    rows.some((row) => row.column || row.transform) && { title: "Lands as", cell: landing },
  ];
  return card(
    "Fields",
    table(columns, rows, "The schema names no fields."),
    !complete &&
      notice("plain", "The schema has more fields than can be listed. It is served whole at its own route."),
  );
}

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function exampleCard(page, { table: name, examples }) {
  const types = Object.keys(examples);
  if (!types.length)
    return card("Example", empty("The schema gives no example, and none can be made from it."));
  const draft = form(page, "example", { type: types[0] });
  const type = types.includes(draft.values.type) ? draft.values.type : types[0];
  const charset = /[^\0-\x7f]/.test(examples[type]) ? "; charset=utf-8" : ""; // the table's may be another
  const command = [
    `curl -H "X-API-Key: $KEY" -H 'Content-Type: ${type}${charset}'`,
    `--data-binary ${shellQuoted(examples[type].trimEnd())}`,
    shellQuoted(root + url`api/${name}?dry_run=true`),
  ].join(" ");
  const copying = action(page, "copy", command);
  const copy = async () => {
    getSelection().selectAllChildren(document.querySelector("pre[aria-label=Command]"));
    await navigator.clipboard?.writeText(command);
    return navigator.clipboard ? "Copied." : "It is selected: press Ctrl+C."; // a page without TLS may not copy
  };
  return card(
    "Example",
    el(
      "div.row.fields",
      draft.field("type", "Format", { options: types.map((each) => [each, FORMATS[each]]) }),
    ),
    code(type === "application/json" ? indented(examples[type]) : examples[type], "Example body"),
    el(
      "p",
      "This checks it, with your key in ",
      el("code", "KEY"),
      ". To send records, leave out ",
      el("code", "?dry_run=true"),
      ".",
    ),
    code(command, "Command"),
    el("div.row", copying.button("button", "Copy the command", copy)),
    copying.outcome(muted),
  );
}

function summaryCard(contract) {
  const [record] = contract.fields;
  return card(
    `What ${contract.table} takes`,
    record.description && el("p", record.description),
    facts([
      ["A record", capital([record.type, ...record.limits].join("; "))],
      contract.records && ["Records lie at", el("code", contract.records)],
      ["If some are wrong", contract.on_invalid === "split" ? "The others land" : "None of them lands"],
      ["Largest body", bytes(contract.body_bytes)],
      ["Lands as", contract.typed ? "Typed columns" : "JSON, with its fields' own names"],
    ]),
  );
}

function render(page) {
  const { data, parts } = page;
  const link = (id, text) => el("a.button", { href: address(id, parts) }, text);
  return [
    el(
      "div.row.fields",
      tableChooser(page),
      el("span.spacer"),
      link("try", "Try a record on it"),
      link("upload", "Upload to it"),
    ),
    data && [summaryCard(data), fieldsCard(data), exampleCard(page, data)],
  ];
}

export const contractView = {
  ...ofOneTable,
  id: "contract",
  title: "Contract",
  load: ({ parts: [name] }) => api(url`api/${name}/contract`),
  render,
};
