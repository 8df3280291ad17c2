import { api, send, url } from "./api.js";
import { errorTable, tableChooser, writableTables } from "./records.js";
import { registerView } from "./shell.js";
import { action, card, el, field, muted, notice, plural } from "./ui.js";

// The text goes as it was typed: parsing it here would round numbers and hide repeated keys.
async function judge(name, text) {
  const type = text.trimStart().startsWith("<") ? "application/xml" : "application/json";
  const { status, body } = await send(url`/api/${name}?dry_run=true`, { method: "POST", body: text, type });
  if (status === 200 || status === 202)
    return notice("good", `Valid: ${plural(body.accepted, "record")} would land.`);
  return [
    notice(status === 207 ? "warn" : "bad", el("strong", `${status}: `), body.detail),
    errorTable(body.errors),
  ];
}

async function putExample(name, box) {
  const [example] = (await api(url`/api/${name}/schema`)).examples ?? [];
  if (example === undefined) return notice("plain", "This table's schema has no examples.");
  box.value = JSON.stringify(example, null, 2);
  return null;
}

function render({ overview, parts }) {
  const names = writableTables(overview);
  let name = names.includes(parts[0]) ? parts[0] : names[0];
  const result = el("div.stack", { role: "status" });
  const box = el("textarea", {
    rows: 14,
    spellcheck: "false",
    placeholder: "One record, an array or JSON Lines",
  });
  const check = action("button.primary", "Check", result, () => judge(name, box.value));
  const example = action("button", "Use the schema's example", result, () => putExample(name, box));
  box.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && check.click(),
  );
  return card(
    "Judged as an upload would be, and never stored",
    el(
      "div.row",
      tableChooser(names, name, (chosen) => (name = chosen)),
    ),
    field("Records", box),
    el("div.row", check, example, muted("Ctrl+Enter checks too.")),
    result,
  );
}

registerView({
  id: "try",
  rank: 3,
  title: "Try a record",
  shown: (overview) => writableTables(overview).length,
  render,
});
