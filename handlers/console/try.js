import { action } from "./action.js";
import { api, url } from "./api.js";
import { el } from "./dom.js";
import { form } from "./form.js";
import { indented } from "./places.js";
import { FORMATS, judge, ofOneTable, tableChooser, verdict } from "./records.js";
import { card, muted, notice } from "./ui.js";

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Pasted text comes with no Content-Type. The choice is shown, and the user can overrule it. */
function likelyType(text) {
  const lines = text.trim().split("\n", 1000);
  if (lines[0].startsWith("<")) return "application/xml";
  if (lines.length === 1 || /^[[{]\s*$|^\[.*,\s*$/.test(lines[0])) return "application/json";
  if (lines.some((line) => /^[[{]/.test(line) && isJson(line)) && !isJson(text))
    return "application/x-ndjson";
  return /^[[{]/.test(lines[0]) ? "application/json" : "text/csv";
}

function render(page) {
  const [name] = page.parts;
  const draft = form(page, "records", { text: "", type: "" });
  const { text, type: chosen } = draft.values;
  const type = chosen || likelyType(text);
  const checking = action(page, "check", name, text, type);
  const fetching = action(page, "example", name, text);
  // The text goes as it was typed: parsing it here would round numbers and hide repeated keys. It is UTF-8,
  // whatever the table or an XML declaration says of files.
  const check = () => judge(name, { body: text, headers: { "Content-Type": `${type}; charset=utf-8` } });
  const putExample = async () => {
    const example = (await api(url`api/${name}/contract`)).examples[chosen || "application/json"];
    if (!example) return "This table has no example in that format.";
    if (draft.values.text === text)
      draft.set("text", chosen && chosen !== "application/json" ? example : indented(example));
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) checking.run(check);
  };
  const options = [
    ["", text ? `As it looks: ${FORMATS[likelyType(text)]}` : "As it looks"],
    ...Object.entries(FORMATS),
  ];
  return card(
    "Judged as an upload would be, and never stored",
    el("div.row.fields", tableChooser(page), draft.field("type", "Format", { options })),
    draft.field("text", "Records", { rows: 14, spellcheck: "false", onkeydown }),
    el(
      "div.row",
      checking.button("button.primary", "Check", check),
      fetching.button("button", "Use the schema's example", putExample),
      muted("Ctrl+Enter checks too."),
    ),
    (fetching.error || fetching.result) && fetching.outcome((problem) => notice("plain", problem)),
    checking.outcome((reply) => verdict(page, reply)),
  );
}

export const tryView = { ...ofOneTable, id: "try", title: "Try a record", render };
