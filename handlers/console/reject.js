// One refused body, with what is wrong in it marked.
import { action } from "./action.js";
import { api, url } from "./api.js";
import { el } from "./dom.js";
import { isCsv, lineAt, lineStartsOf, placesOf } from "./places.js";
import { allErrors, chosenTable, errorTable } from "./records.js";
import { hasLanded, replayButtons, replayOutcome } from "./replay.js";
import { amended, redraw } from "./shell.js";
import {
  badge,
  button,
  bytes,
  capital,
  card,
  count,
  dialog,
  exactTime,
  facts,
  muted,
  notice,
  plural,
} from "./ui.js";

// Only this much of a body is on the page at once, which keeps one of any size quick.
const [SHOWN_LINES, SHOWN_CHARACTERS] = [100, 20_000];
const [LINES_BEFORE, CHARACTERS_BEFORE] = [5, 600];

export function stateBadge(reject) {
  if (reject.replayed) return badge("good", "Replayed");
  return reject.zone === "bad_files" ? badge("bad", "Unreadable") : badge("warn", "Invalid");
}

/** In the gateway's own order: the byte-order mark, the header, an XML declaration, and then the table. */
function decode(content, type, table) {
  const head = String.fromCharCode(...content.subarray(0, 200));
  const mark = { "\xff\xfe": "utf-16le", "\xfe\xff": "utf-16be", "\xef\xbb": "utf-8" }[head.slice(0, 2)];
  const declared =
    type.match(/charset\s*=\s*"?([\w.:-]+)/i) ?? head.match(/^<\?xml[^>]*encoding=["']([\w.:-]+)/);
  try {
    return new TextDecoder(mark ?? declared?.[1] ?? (isCsv(type) ? table.csv_charset : undefined)).decode(
      content,
    );
  } catch {
    return new TextDecoder().decode(content);
  }
}

/** A batch that was refused whole is marked `split` too, if a blocked person's records were left out of it. */
const isRemainder = ({ split, detail }) => split && /^\d+ of \d+ records/.test(detail);

/** With their lines in what was kept. A split keeps only the refused records, one to a line. */
async function errorsOf(reject, fetchErrors) {
  const { errors, detail, split, erased, sinks, replayed } = reject;
  const [, line, column, message] = detail?.match(/line (\d+)(?:, column (\d+))?: (.*)/s) ?? [];
  if (!errors?.length)
    return line && !erased ? [{ line: Number(line), column: Number(column), message }] : [];
  if (erased || (split && !isRemainder(reject))) {
    // Records have been taken out, so only a new verdict can say where the faults lie.
    const fresh = replayed || sinks ? [] : await fetchErrors(0).catch(() => []);
    return fresh.length ? fresh : errors.map((error) => ({ ...error, line: undefined }));
  }
  const records = [...new Set(errors.map((error) => error.record))];
  return split
    ? errors.map((error) => ({ ...error, sentLine: error.line, line: records.indexOf(error.record) + 1 }))
    : errors;
}

async function fetchBody(page, id, listed) {
  const path = url`api/${page.parts[0]}/rejects/${id}`;
  const fetchErrors = async (skip) => (await api(`${path}/errors`, { query: { skip } })).errors;
  const [reject, content] = await Promise.all([listed ?? api(path), api(`${path}/body`, { raw: true })]);
  const type = reject.content_type ?? "";
  const text = reject.content_encoding ? "" : decode(content, type, chosenTable(page));
  const firstErrors = await errorsOf(reject, fetchErrors);
  return { reject, content, text, lineStarts: lineStartsOf(text, type), firstErrors, fetchErrors, chosen: 0 };
}

function download({ reject, content }) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  const [, kind] = reject.content_type?.match(/(ndjson|json|xml|csv)/i) ?? [];
  el("a", { href, download: `${reject.id}.${(!reject.content_encoding && kind) || "body"}` }).click();
  URL.revokeObjectURL(href);
}

function markedLine({ text }, start, end, marks) {
  const pieces = [];
  for (const mark of marks) {
    const [from, to] = [Math.max(start, mark.start), Math.min(end, Math.max(start, mark.end))];
    pieces.push(text.slice(start, from), to > from && el("mark", text.slice(from, to)));
    const onmount = mark.isChosen ? (note) => note.scrollIntoView({ block: "nearest" }) : undefined;
    pieces.push(el("span.note", { key: mark.isChosen && mark.turn, onmount }, mark.message));
    start = Math.max(from, to);
  }
  return [pieces, text.slice(start, end)];
}

/** `body.from` is where the shown part starts, once the user has turned from the chosen error. */
function listing(body, errors) {
  const { text, lineStarts, places, chosen, turn = "first" } = body;
  const target = places[chosen]?.start ?? 0;
  const nearTarget = Math.max(
    lineStarts[Math.max(0, lineAt(lineStarts, target) - 1 - LINES_BEFORE)],
    target - CHARACTERS_BEFORE,
  );
  const from =
    body.from ?? (lineStarts.length <= SHOWN_LINES && text.length <= SHOWN_CHARACTERS ? 0 : nearTarget);
  const first = lineAt(lineStarts, from);
  const to = Math.min(lineStarts[first - 1 + SHOWN_LINES] ?? text.length, from + SHOWN_CHARACTERS);
  const last = lineAt(lineStarts, Math.max(from, to - 1));
  const marks = places
    .map((place, i) => place && { ...place, message: errors[i].message, isChosen: i === chosen, turn })
    .filter((mark) => mark && mark.start >= from && (mark.start < to || to === text.length))
    .sort((a, b) => a.start - b.start || a.end - b.end);
  const lines = lineStarts.slice(first - 1, last).map((start, i) => {
    const line = first + i;
    const end = Math.min(to, lineStarts[line] ?? to);
    const own = marks.filter((mark) => lineAt(lineStarts, mark.start) === line);
    const content = markedLine(body, Math.max(start, from), end, own);
    return el(own.length ? "span.line.faulty" : "span.line", { "data-line": line }, el("span", content));
  });
  const turnTo = (offset) => () => ((body.from = offset), redraw());
  const earlier = Math.max(lineStarts[Math.max(0, first - 1 - SHOWN_LINES)], from - SHOWN_CHARACTERS);
  return [
    el("pre.listing", { key: from, tabindex: 0, role: "region", "aria-label": "Body" }, lines),
    (from > 0 || to < text.length) &&
      el(
        "div.row",
        muted(
          first === last
            ? `Part of line ${count(first)}`
            : `Lines ${count(first)} to ${count(last)} of ${count(lineStarts.length)}`,
        ),
        from > 0 && button("button", "Earlier", turnTo(earlier), { key: "earlier" }),
        to < text.length && button("button", "Later", turnTo(to), { key: "later" }),
      ),
  ];
}

function details(page, body, reject) {
  const [name] = page.parts;
  const { errors, more } = allErrors(page, body, body.firstErrors, body.fetchErrors);
  if (body.places?.length !== errors.length) {
    const table = reject.split ? {} : chosenTable(page);
    body.places = placesOf(body.text, body.lineStarts, errors, reject.content_type ?? "", table);
  }
  const jump = (error) => {
    const chosen = errors.indexOf(error);
    const show = () => (Object.assign(body, { chosen, from: undefined, turn: Date.now() }), redraw());
    const sentAs = error.sentLine && muted(` sent at ${count(error.sentLine)}`);
    return (
      body.places[chosen] && [
        button("button", `Line ${count(lineAt(body.lineStarts, body.places[chosen].start))}`, show),
        sentAs,
      ]
    );
  };
  const choice = {
    name,
    place: reject.id,
    total: 1,
    selection: { ids: [reject.id] },
    scope: [
      ["Id", el("code", reject.id)],
      ["Client", reject.client],
    ],
  };
  return [
    facts([
      ["Id", el("code", reject.id)],
      ["Client", reject.client],
      ["Received", exactTime(reject.time)],
      ["Schema version", reject.schema_version],
      ["Content type", reject.content_type ?? "None"],
      ["Size", bytes(reject.bytes)],
    ]),
    !reject.errors?.length && notice("bad", capital(reject.detail ?? "")),
    reject.split &&
      notice(
        "plain",
        "These are only the refused records, one to a line.",
        isRemainder(reject) && " The rest of the delivery landed.",
      ),
    reject.erased > 0 && notice("plain", `An erasure has taken out ${plural(reject.erased, "record")}.`),
    reject.content_encoding
      ? notice("plain", "It could not be decompressed, so it can only be downloaded.")
      : listing(body, errors),
    el(
      "div.row",
      page.overview.admin && !reject.replayed && replayButtons(page, choice, "Replay"),
      button("button", "Download", () => download(body)),
    ),
    replayOutcome(page, reject.id),
    reject.errors?.length > 0 && errorTable(errors, jump),
    more,
  ];
}

/** `listed` is its row of the list, if it has one. */
export function rejectDialog(page, id, listed) {
  const work = () => fetchBody(page, id, listed);
  const opening = action(page, "open", page.parts[0], id).once(work);
  const close = () => {
    action(page, "open", null); // lets the body go, and has it read afresh next time
    history.replaceState(null, "", amended(page, { open: null }));
    redraw();
  };
  const known = listed ?? opening.result?.reject;
  const reject = known && { ...known, replayed: known.replayed || hasLanded(page, id) };
  return dialog(
    "Refused body",
    close,
    card(
      ["Refused body", reject && stateBadge(reject), button("button", "Close", close)],
      opening.isBusy && el("p.empty", { "aria-busy": "true" }, "Loading…"),
      opening.error && [
        notice("bad", capital(opening.error.message)),
        el("div.row", opening.button("button", "Try again", work)),
      ],
      opening.result && details(page, opening.result, reject),
    ),
  );
}
