import { action } from "./action.js";
import { el } from "./dom.js";
import { form } from "./form.js";
import {
  allErrors,
  blockedNote,
  chosenTable,
  errorTable,
  judge,
  ofOneTable,
  post,
  tableChooser,
  toneOf,
  verdict,
} from "./records.js";
import { address } from "./shell.js";
import { bytes, capital, card, count, muted, notice, panel, plural } from "./ui.js";

const CHARSETS = [
  ["", "Default"],
  ["utf-8", "UTF-8"],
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
  const [ending] = file.name.toLowerCase().match(/(\.\w+)?(\.gz|\.zst)?$/);
  if (/^\.(xls[xmb]?|ods|numbers)$/.test(ending))
    throw new Error("A workbook cannot be read. In the spreadsheet, choose Save As and then CSV.");
  if (file.size > maxBytes)
    throw new Error(`The file has ${bytes(file.size)}, and this table takes ${bytes(maxBytes)} at a time.`);
  const content = await file.arrayBuffer().catch(() => {
    throw new Error("The file cannot be read. If it has been changed or moved, choose it again.");
  });
  // The rest of its name stays out of the address, which proxies log.
  return { body: new Uint8Array(content), fileName: `file${ending}` };
}

function receipt(page, reply, fetchErrors) {
  const { status, headers, body } = reply;
  const link = el("a", { href: address("deliveries", page.parts, { id: body.id }) }, "See the delivery");
  const taken = `${plural(body.accepted, "record")} ${status === 202 ? "will land shortly" : "landed"}`;
  const summary = [
    `${taken}${body.rejected ? `, and ${count(body.rejected)} refused` : ""}. `,
    blockedNote(reply, body.blocked === 1 ? "was" : "were"),
  ];
  if (headers.has("Idempotent-Replayed"))
    return notice(
      "plain",
      el("strong", "This file was sent before, so nothing landed again. "),
      "Then: ",
      summary,
      link,
    );
  const { errors, more } = allErrors(page, reply, body.errors ?? [], fetchErrors);
  return [
    notice(
      toneOf(reply),
      body.accepted || !body.detail ? [el("strong", "Sent: "), summary] : `${capital(body.detail)}. `,
      link,
    ),
    errorTable(errors),
    more,
  ];
}

function filePanel(page, file, charset) {
  const [name] = page.parts;
  const checking = action(page, "check", name, file, charset);
  const sending = action(page, "send", name, file, charset);
  const check = async () => {
    const headers = { "Content-Type": `application/octet-stream${charset && `; charset=${charset}`}` };
    const content = { ...(await read(file, chosenTable(page).body_bytes)), headers };
    return {
      reply: await judge(name, content),
      content: { ...content, headers: { ...headers, "Idempotency-Key": keyOf(content.body) } },
    };
  };
  const { reply, content } = checking.once(check).result ?? {};
  const isSent = sending.result !== undefined;
  const label = reply && `Send ${plural(reply.body.accepted, "record")} to ${name}`;
  const maySend = reply?.body.accepted > 0;
  return panel(
    [file.name, muted(bytes(file.size))],
    checking.isBusy && muted("Checking…"),
    !isSent && checking.outcome(() => verdict(page, reply)),
    /UTF-8/.test(reply?.body.detail) && el("p", "If you know the file's encoding, choose it above."),
    !isSent &&
      el(
        "div.row",
        maySend && sending.button("button.primary", label, () => post(name, content)),
        !sending.isBusy &&
          (checking.error || (reply && toneOf(reply) !== "good")) &&
          checking.button("button", "Check again", check),
        maySend &&
          !sending.isBusy &&
          muted(
            sending.error ? "It is safe to send it again: it lands only once." : "Nothing has been sent yet.",
          ),
        sending.isBusy && muted("Sending…"),
      ),
    sending.outcome((sent) => receipt(page, sent, reply.fetchErrors)),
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
    file && filePanel(page, file, charset),
  ];
}

export const uploadView = { ...ofOneTable, id: "upload", title: "Upload a file", render };
