import { api } from "./api.js";
import { registerView } from "./shell.js";
import { badge, card, count, el, empty, facts, notice, table, when } from "./ui.js";

function stateBadge(pull) {
  if (pull.error || pull.failed) return badge("bad", "Failing");
  if (!pull.last_run) return badge("plain", "Not run yet");
  return pull.missing ? badge("warn", "Behind") : badge("good", "Up to date");
}

function pullCard(pull) {
  const unfinished = [...pull.failures, ...pull.gaps];
  const columns = [
    { title: "From", cell: (span) => span.start },
    { title: "To", cell: (span) => span.end },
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
  );
}

async function render() {
  const { pulls } = await api("/api/_pulls");
  return pulls.length
    ? pulls.map(pullCard)
    : empty("No pull jobs. Add them under ", el("code", "pulls"), " in landfall.json.");
}

registerView({
  id: "pulls",
  rank: 6,
  title: "Pulls",
  shown: (overview) => overview.admin,
  live: true,
  render,
});
