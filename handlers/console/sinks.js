import { send } from "./api.js";
import { registerView } from "./shell.js";
import { badge, bytes, card, count, duration, el, facts, notice } from "./ui.js";

// A failing sink makes this a 503, whose body is still the report.
async function check() {
  const { status, body } = await send("/api/check");
  if (body.status !== "ok" && body.status !== "failing") throw new Error(body.detail ?? `The gateway answered ${status}.`);
  return body;
}

export async function sinkWarnings() {
  const { status, sinks } = await check();
  if (!sinks) return status !== "ok" && notice("bad", "The gateway cannot reach some of its storage.");
  const warning = (sink) => notice("bad", "The sink ", el("a", { href: "#/sinks" }, sink.name), " is failing.");
  return sinks.filter((sink) => !sink.ok).map(warning);
}

/** Each kind of sink adds facts of its own, whose names end in their unit. */
function describe([key, value]) {
  const words = key.replace(/_seconds$/, "").replaceAll("_", " ");
  const show = key.endsWith("bytes") ? bytes : key.endsWith("seconds") ? duration : count;
  return [words[0].toUpperCase() + words.slice(1), typeof value === "number" ? show(value) : String(value)];
}

const flatten = (object) =>
  Object.entries(object).flatMap(([key, value]) => (value?.constructor === Object ? flatten(value) : [[key, value]]));

function sinkCard({ name, ok, error, ...details }, overview) {
  const tables = overview.tables.filter((each) => each.sinks.includes(name)).map((each) => each.name);
  const known = flatten(details).filter(([, value]) => value !== null);
  return card(
    [name, ok ? badge("good", "Healthy") : badge("bad", "Failing")],
    error && notice("bad", error),
    facts([...known.map(describe), ["Tables", tables.join(", ") || "None"]]),
  );
}

const render = async ({ overview }) => (await check()).sinks.map((sink) => sinkCard(sink, overview));

registerView({ id: "sinks", rank: 4, title: "Sinks", shown: (overview) => overview.admin, live: true, render });
