import { api } from "./api.js";
import { el } from "./dom.js";
import { amended } from "./shell.js";
import { badge, card, count, empty, exactTime, facts, muted, notice, table, when } from "./ui.js";

const USUAL_SPANS = 25;
const MAX_SPANS = 100_000;

function stateBadge(pull) {
  if (pull.error || pull.failed) return badge("bad", "Failing");
  if (!pull.last_run) return badge("plain", "Not run yet");
  return pull.missing ? badge("warn", "Behind") : badge("good", "Up to date");
}

function pullCard(page, pull) {
  const unfinished = [...pull.failures, ...pull.gaps].sort((a, b) => b.start.localeCompare(a.start));
  const total = pull.failed + pull.gap_count;
  const showAll = el("a.button", { href: amended(page, { all: "yes" }) }, `Show all ${count(total)}`);
  const columns = [
    { title: "From", cell: (span) => exactTime(span.start) },
    { title: "To", cell: (span) => exactTime(span.end) },
    { title: "Why it has not landed", cell: (span) => el("span.wrap", span.error ?? "Not pulled yet") },
  ];
  return card(
    [pull.job, stateBadge(pull)],
    pull.error && notice("bad", pull.error),
    facts([
      ["Source", pull.source],
      ["Table", pull.table],
      ["Schedule", pull.schedule ? el("code", pull.schedule) : "By hand"],
      ["Next run", when(pull.next_run, "None")],
      ["Last run", when(pull.last_run)],
      ["Last success", when(pull.last_success)],
      ["Buckets", `${count(pull.done)} done, ${count(pull.failed)} failed, ${count(pull.missing)} missing`],
      ["Rows", `${count(pull.rows)} landed, ${count(pull.rejected)} refused`],
    ]),
    unfinished.length > 0 && table(columns, unfinished),
    total > unfinished.length &&
      el("div.row", muted(`These are the newest ${count(unfinished.length)}.`), !page.query.all && showAll),
  );
}

function render(page) {
  return page.data.pulls.length
    ? page.data.pulls.map((pull) => pullCard(page, pull))
    : empty("No pull jobs. Add them under ", el("code", "pulls"), " in landfall.json.");
}

export const pullsView = {
  id: "pulls",
  title: "Pulls",
  shown: (overview) => overview.admin,
  load: ({ query }) => api("api/_pulls", { query: { limit: query.all ? MAX_SPANS : USUAL_SPANS } }),
  render,
};
