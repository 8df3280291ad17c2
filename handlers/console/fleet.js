import { api } from "./api.js";
import { el } from "./dom.js";
import { badge, bytes, capital, card, muted, notice, table, when, wrap } from "./ui.js";

const TONES = { up: "good", stopped: "plain", down: "bad" };
const PARTS = ["settings", "schemas", "policies"];

function warnings(replicas) {
  const up = replicas.filter(({ state }) => state === "up");
  const differing = PARTS.filter((part) => new Set(up.map(({ digests }) => digests[part])).size > 1);
  const holding = replicas.filter(({ state, backlog_bytes: backlog }) => state !== "up" && backlog);
  return [
    differing.map((part) => notice("warn", `The replicas that are up do not all have the same ${part}.`)),
    holding.map(({ name, state, backlog_bytes: backlog }) =>
      notice("bad", `${name} is ${state}, and still holds ${bytes(backlog)} that has not landed.`),
    ),
  ];
}

function render({ data: { replicas } }) {
  const isShared = (name) => replicas.filter((each) => each.name === name).length > 1;
  const columns = [
    {
      title: "Replica",
      cell: ({ name, id }) => wrap(el("span.name", name), isShared(name) && el("div.muted", id)),
    },
    { title: "State", cell: ({ state }) => badge(TONES[state], capital(state)) },
    { title: "Version", cell: (replica) => replica.version },
    { title: "Last seen", cell: (replica) => when(replica.last_seen) },
    { title: "Backlog", number: true, cell: (replica) => bytes(replica.backlog_bytes) },
    ...PARTS.map((part) => ({ title: capital(part), cell: ({ digests }) => el("code", digests[part]) })),
    { title: "Jobs", cell: ({ jobs }) => (jobs.length ? wrap(jobs.join(", ")) : muted("None")) },
  ];
  return [
    warnings(replicas),
    card(["The fleet", muted("Equal digests mean equal files")], table(columns, replicas)),
  ];
}

export const fleetView = {
  id: "fleet",
  title: "Replicas",
  shown: (overview) => overview.admin && overview.fleet,
  load: () => api("api/_fleet"),
  render,
};
