// Replay, a page at a time, so that its progress shows and no request is long.
import { action } from "./action.js";
import { api, url } from "./api.js";
import { el } from "./dom.js";
import { pointer } from "./records.js";
import { button, count, facts, notice, plural, table, wrap } from "./ui.js";

const [SMALLEST_PAGE, LARGEST_PAGE, USUAL_PAGES] = [25, 1000, 20];
const SUMS = ["landed", "records", "rejected", "blocked", "still_invalid", "already_replayed", "failed"];
const FATES = { landed: "Partly refused again", still_invalid: "Still invalid", failed: "Failed" };

export const bodies = (number) => plural(number, "body", "bodies");

function addPage(tally, outcome) {
  for (const sum of SUMS) tally[sum] += outcome[sum] ?? 0;
  tally.done += outcome.results.length;
  for (const { outcome: fate, detail, errors } of outcome.results.filter((each) => each.detail)) {
    const [why] = fate !== "failed" && errors?.length ? errors : [{ message: detail }];
    const id = JSON.stringify([fate, why.pointer, why.message]);
    tally.reasons.set(id, { ...why, id, fate, bodies: (tally.reasons.get(id)?.bodies ?? 0) + 1 });
  }
}

async function replay({ name, selection, total }, isTrial, report) {
  const tally = {
    name,
    total,
    isTrial,
    done: 0,
    reasons: new Map(),
    ...Object.fromEntries(SUMS.map((sum) => [sum, 0])),
  };
  const limit = Math.min(Math.max(SMALLEST_PAGE, Math.ceil(total / USUAL_PAGES)), LARGEST_PAGE);
  let cursor;
  do {
    report(tally);
    const body = { ...selection, ...(!selection.ids && { limit, cursor }), dry_run: isTrial };
    const outcome = await api(url`api/${name}/rejects/replay`, { method: "POST", body });
    addPage(tally, outcome);
    cursor = outcome.next;
  } while (cursor && !tally.isStopped);
  return Object.assign(tally, { isWhole: !cursor });
}

/** `choice` is {name, selection, total, scope}, where `scope` says the selection in words, as for facts(). */
export function replayButtons(page, choice, label) {
  const replaying = action(page, "replay");
  const work = (isTrial) => (report) => {
    replaying.place = choice.place;
    return replay(choice, isTrial, report);
  };
  const ask = {
    question: `Replay ${bodies(choice.total)} of ${choice.name}?`,
    details: [
      facts(choice.scope),
      notice(
        "warn",
        "If a provider has sent this data again since, it will land twice, unless both came with the same Idempotency-Key. A replay cannot be undone.",
      ),
    ],
    answer: `Replay ${bodies(choice.total)}`,
  };
  return el(
    "div.row",
    replaying.button("button.primary", label, work(false), { ask, changes: true }),
    replaying.button("button", "Dry run", work(true)),
  );
}

function summary(tally) {
  const { isTrial, isWhole, rejected, failed, still_invalid: invalid, already_replayed: before } = tally;
  const what = tally.records ? `${plural(tally.records, "record")} from ${bodies(tally.landed)}` : "nothing";
  const parts = [
    `${what} ${isTrial ? "would land" : "landed"}`,
    rejected &&
      `${plural(rejected, "record")} ${isTrial ? "would be refused again" : "refused again, and kept as new rejects"}`,
    tally.blocked &&
      `${plural(tally.blocked, "record")} of blocked or erased people ${isTrial ? "would be " : ""}dropped`,
    invalid && `${bodies(invalid)} still invalid`,
    before && `${bodies(before)} replayed before`,
    failed && `${bodies(failed)} failed`,
    !isWhole && `it stopped after ${count(tally.done)} of ${count(tally.total)}`,
  ];
  const columns = [
    { title: "Outcome", cell: (reason) => FATES[reason.fate] },
    {
      title: "Why",
      cell: (reason) => wrap(reason.pointer && [pointer(reason.pointer), " "], reason.message),
    },
    { title: "Bodies", number: true, cell: (reason) => count(reason.bodies) },
  ];
  const tone = failed ? "bad" : rejected || invalid || !isWhole ? "warn" : "good";
  return [
    notice(
      tone,
      el("strong", `${isTrial ? "Dry run" : "Replay"} of ${tally.name}: `),
      `${parts.filter(Boolean).join("; ")}.`,
    ),
    tally.reasons.size > 0 && table(columns, [...tally.reasons.values()]),
  ];
}

function progress(tally) {
  const text = `${tally.isTrial ? "Trying" : "Replaying"}: ${count(tally.done)} of ${bodies(tally.total)}`;
  return el(
    "div.row",
    el("progress", { max: tally.total, value: tally.done, "aria-label": "Progress" }),
    text,
    button("button", "Stop", () => (tally.isStopped = true)),
  );
}

/** A replay that is under way shows wherever the user goes. One that has ended shows only at its own `place`. */
export function replayOutcome(page, place) {
  const { isBusy, progress: tally, error, place: own } = action(page, "replay");
  const hasEnded = !isBusy && tally && own === place;
  const doubt = !tally?.isTrial && " Some more may have landed. It is safe to replay again.";
  return el(
    "div.stack",
    { role: "status", key: "replay" },
    isBusy && tally && progress(tally),
    hasEnded && error && notice("bad", error.message.replace(/\.?$/, "."), doubt),
    hasEnded && (!error || tally.done > 0) && summary(tally),
  );
}

/** For a reject that the list's filter has let go of since. */
export function hasLanded(page, place) {
  const { result, place: own } = action(page, "replay");
  return own === place && !result?.isTrial && result?.landed + result?.already_replayed > 0;
}
