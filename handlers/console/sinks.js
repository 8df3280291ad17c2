import { send } from "./api.js";
import { registerView } from "./shell.js";
import { badge, bytes, card, duration, el, facts, notice } from "./ui.js";

// A failing sink makes this a 503, whose body is still the report.
async function check() {
  const { status, body } = await send("/api/check");
  if (body.status !== "ok" && body.status !== "failing")
    throw new Error(body.detail ?? `The gateway answered ${status}.`);
  return body;
}

export async function sinkWarnings() {
  const { status, sinks, state, stopped } = await check();
  if (!sinks) return status !== "ok" && notice("bad", "The gateway cannot land some records.");
  const warning = (sink) =>
    notice("bad", "The sink ", el("a", { href: "#/sinks" }, sink.name), " is failing.");
  return [
    ...sinks.filter((sink) => !sink.ok).map(warning),
    ...state.map(({ error }) => notice("bad", "The state folder is failing: ", error)),
    ...stopped.map(({ name, error }) => notice("bad", `The table ${name} is stopped: `, error)),
  ];
}

/** Each kind of sink may add facts of its own. */
function describe([key, value]) {
  return [key[0].toUpperCase() + key.slice(1).replaceAll("_", " "), String(value)];
}

function backlogFacts(backlog) {
  if (!backlog) return [["Backlog", "None: it is written directly"]];
  return [
    ["Backlog", `${bytes(backlog.bytes)} of ${bytes(backlog.max_bytes)}`],
    ["Oldest has waited", backlog.bytes ? duration(backlog.age_seconds) : "Nothing waits"],
    ["Buffer", backlog.accepting ? "Taking uploads" : "Refusing uploads"],
  ];
}

function sinkCard({ name, ok, error, backlog, ...others }, overview) {
  const tables = overview.tables.filter((each) => each.sinks.includes(name)).map((each) => each.name);
  return card(
    [name, ok ? badge("good", "Healthy") : badge("bad", "Failing")],
    error && notice("bad", error),
    facts([
      ...Object.entries(others).map(describe),
      ["Tables", tables.join(", ") || "None"],
      ...backlogFacts(backlog),
    ]),
  );
}

const render = async ({ overview }) => (await check()).sinks.map((sink) => sinkCard(sink, overview));

registerView({
  id: "sinks",
  rank: 4,
  title: "Sinks",
  shown: (overview) => overview.admin,
  live: true,
  render,
});
