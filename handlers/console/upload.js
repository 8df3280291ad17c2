import { action } from "./action.js";
import { el } from "./dom.js";
import { form } from "./form.js";
import { errorTable, judge, ofOneTable, post, tableChooser, toneOf, verdict } from "./records.js";
import { address } from "./shell.js";
import { bytes, capital, card, count, muted, notice, plural } from "./ui.js";

const TYPES = {
  csv: "text/csv",
  tsv: "text/tab-separated-values",
  json: "application/json",
  jsonl: "application/x-ndjson",
  ndjson: "application/x-ndjson",
  xml: "application/xml",
};
const CHARSETS = [
  ["", "UTF-8, or as the file says"],
  ["windows-1252", "Western European (Excel's CSV)"],
  ["windows-1250", "Central European"],
  ["windows-1251", "Cyrillic"],
  ["shift_jis", "Japanese"],
  ["gb18030", "Chinese"],
];

/**
 * An Idempotency-Key that follows from the content, so that a file lands once however often it is sent. Pages
 * without TLS get no SHA-256, and none is needed: the gateway refuses a known key with another body.
 */
function keyOf(content) {
  let [a, b] = [0x811c9dc5, 0];
  for (let i = 0; i < content.length; i++) {
    a = Math.imul(a ^ content[i], 0x01000193);
    b = (Math.imul(b, 65599) + content[i]) | 0;
  }
  return `console-${content.length}-${a >>> 0}-${b >>> 0}`;
}

/** It is read once, so that what is sent is what was judged, whatever happens to the file meanwhile. */
async function read(file, maxBytes) {
  const [, ending = "", gzip] = file.name.toLowerCase().match(/\.(\w+?)(\.gz)?$/) ?? [];
  if (/^(xls[xmb]?|ods|numbers)$/.test(ending))
    throw new Error("A workbook cannot be read. In the spreadsheet, choose Save As and then CSV.");
  if (!Object.hasOwn(TYPES, ending))
    throw new Error(`The file's name must end in one of: .${Object.keys(TYPES).join(", .")}.`);
  if (file.size > maxBytes)
    throw new Error(`The file has ${bytes(file.size)}, and this table takes ${bytes(maxBytes)} at a time.`);
  const body = new Uint8Array(await file.arrayBuffer());
  return { body, type: TYPES[ending], isGzip: Boolean(gzip), key: keyOf(body) };
}

function receipt(name, reply) {
  const { status, headers, body } = reply;
  const link = el("a", { href: address("deliveries", [name], { id: body.id }) }, "See the delivery");
  const taken = `${plural(body.accepted, "record")} ${status === 202 ? "will land shortly" : "landed"}`;
  const summary = `${taken}${body.rejected ? `, and ${count(body.rejected)} refused` : ""}. `;
  if (headers.has("Idempotent-Replayed"))
    return notice(
      "plain",
      el("strong", "This file was sent before, so nothing landed again. "),
      `Then: ${summary}`,
      link,
    );
  return [
    notice(
      toneOf(reply),
      body.accepted ? [el("strong", "Sent: "), summary] : `${capital(body.detail ?? summary)} `,
      link,
    ),
    errorTable(body.errors ?? []),
  ];
}

function fileCard(page, file, charset) {
  const [name] = page.parts;
  const checking = action(page, "check", name, file, charset);
  const sending = action(page, "send", name, file, charset);
  const check = async () => {
    const limit = page.overview.tables.find((each) => each.name === name)?.body_bytes;
    const { body, type, isGzip, key } = await read(file, limit);
    const headers = {
      "Content-Type": charset ? `${type}; charset=${charset}` : type,
      ...(isGzip && { "Content-Encoding": "gzip" }),
    };
    return {
      reply: await judge(name, { body, headers }),
      content: { body, headers: { ...headers, "Idempotency-Key": key } },
    };
  };
  const { reply, content } = checking.once(check).result ?? {};
  const isSent = sending.result !== undefined;
  const label = reply && `Send ${plural(reply.body.accepted, "record")} to ${name}`;
  return card(
    [file.name, muted(bytes(file.size))],
    checking.isBusy && muted("Checking…"),
    !isSent && checking.outcome(() => verdict(page, reply)),
    checking.error && el("div.row", checking.button("button", "Check again", check)),
    !isSent &&
      reply?.body.accepted > 0 &&
      el(
        "div.row",
        sending.button("button.primary", label, () => post(name, content)),
        muted(
          sending.error ? "It is safe to send it again: it lands only once." : "Nothing has been sent yet.",
        ),
      ),
    sending.outcome((sent) => receipt(name, sent)),
  );
}

function render(page) {
  const draft = form(page, "file", { charset: "" });
  const { file, charset } = draft.values;
  const onchange = ({ target }) => {
    const [chosen] = target.files;
    target.value = ""; // so that the same file can be chosen again once it is mended
    if (chosen) draft.set("file", chosen);
  };
  const ondrop = (event) => {
    event.preventDefault();
    if (event.dataTransfer.files.length) draft.set("file", event.dataTransfer.files[0]);
  };
  return [
    card(
      "Checked first, and sent when you say so",
      el("div.row.fields", tableChooser(page), draft.field("charset", "Encoding", { options: CHARSETS })),
      el(
        "label.drop",
        { ondragover: (event) => event.preventDefault(), ondrop },
        "Drop a file here, or choose one",
        muted("CSV, JSON, JSON Lines or XML"),
        el("input", { type: "file", onchange }),
      ),
    ),
    file && fileCard(page, file, charset),
  ];
}

export const uploadView = { ...ofOneTable, id: "upload", title: "Upload a file", render };
