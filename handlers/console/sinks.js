import { refusal, send } from "./api.js";
import { el } from "./dom.js";
import { badge, bytes, capital, card, duration, facts, notice } from "./ui.js";

// A failing sink makes this a 503, whose body is still the report.
export async function checkSinks() {
  const reply = await send("api/check");
  if (!["ok", "failing"].includes(reply.body?.status)) throw refusal(reply);
  return reply.body;
}

const otherWarnings = ({ state, stopped }) => [
  state.map(({ error }) => notice("bad", "The state folder is failing: ", error)),
  stopped.map(({ name, error }) => notice("bad", `The table ${name} is stopped: `, error)),
];

export function sinkWarnings(report) {
  if (!report.sinks) return report.status !== "ok" && notice("bad", "The gateway cannot land some records.");
  const warning = (sink) =>
    notice("bad", "The sink ", el("a", { href: "#/sinks" }, sink.name), " is failing.");
  return [report.sinks.filter((sink) => !sink.ok).map(warning), otherWarnings(report)];
}

/** Each kind of sink may add facts of its own. */
const describe = ([key, value]) => [capital(key).replaceAll("_", " "), String(value)];

function backlogFacts(backlog) {
  if (!backlog) return [["Backlog", "None: it is written directly"]];
  return [
    ["Backlog", `${bytes(backlog.bytes)} of ${bytes(backlog.max_bytes)}`],
    ["Oldest has waited", backlog.bytes ? duration(backlog.age_seconds) : "Nothing waits"],
    ["Buffer", backlog.accepting ? "Taking uploads" : "Refusing uploads"],
  ];
}

function sinkCard({ name, ok, error, backlog, ...others }, overview) {
  const tables = overview.tables.filter((each) => each.sinks?.includes(name)).map((each) => each.name);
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

export const sinksView = {
  id: "sinks",
  title: "Sinks",
  shown: (overview) => overview.admin,
  load: checkSinks,
  render: ({ overview, data }) => [otherWarnings(data), data.sinks.map((sink) => sinkCard(sink, overview))],
};
