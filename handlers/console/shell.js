// Sign-in, the menu, and the choice of a view from the address.
import { api, credential } from "./api.js";
import { el, fill, load, setClock, when } from "./ui.js";

const REFRESH_MS = 30_000;
const views = [];
const find = (selector) => document.querySelector(selector);

/**
 * Adds a view at #/{id}/{parts...}.
 *   title   is its name in the menu; a function of the parts keeps it out of the menu
 *   rank    is its place in the menu, and by default the last
 *   shown   says from the overview whether this client is offered it
 *   live    has it drawn again now and then; leave it out if the view holds a form
 *   counted says that it shows usage figures, whose age is then given
 *   render  takes ({overview, parts, refresh}) and gives its elements, or a promise of them
 */
export function registerView(view) {
  views.push({ shown: () => true, rank: 100, ...view });
  views.sort((a, b) => a.rank - b.rank);
}

function showSignIn(problem) {
  credential.forget();
  load(find("#view"), () => null); // also drops a view that is still on its way
  find("#shell").hidden = true;
  find("#sign-in").hidden = false;
  fill(find("#sign-in-error"), problem);
  find("#credential").focus();
}

function showFrame(overview, current, title) {
  const entries = views.filter((view) => typeof view.title === "string" && view.shown(overview));
  const link = (view) =>
    el("a", { href: `#/${view.id}`, "aria-current": view === current && "page" }, view.title);
  fill(find("nav"), entries.map(link));
  fill(find("#who"), el("strong", overview.client), overview.admin ? "Administrator" : "Provider");
  fill(find("#title"), title);
  fill(find("#updated"), current.counted && overview.updated && ["Counted ", when(overview.updated)]);
  document.title = `${title} · Landfall`;
  find("#sign-in").hidden = true;
  find("#shell").hidden = false;
}

function decodePart(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // an address that was cut short
  }
}

let latestTurn, isLive;

async function draw() {
  const turn = (latestTurn = Symbol());
  const overview = await api("/api/_overview").catch((error) => {
    if (find("#shell").hidden) showSignIn(error.message);
    throw error;
  });
  if (turn !== latestTurn || !credential.get()) return null;
  setClock(overview.time);
  const [id, ...parts] = location.hash.split("/").slice(1).map(decodePart);
  const view = views.find((each) => each.id === id && each.shown(overview)) ?? views[0];
  isLive = view.live;
  showFrame(overview, view, typeof view.title === "string" ? view.title : view.title(parts));
  return view.render({ overview, parts, refresh });
}

const refresh = () => load(find("#view"), draw);

async function navigate() {
  await refresh();
  if (!find("main").contains(document.activeElement)) find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function signIn(event) {
  event.preventDefault();
  credential.set(find("#credential").value);
  find("#credential").value = "";
  if (/^[\x20-\x7e]+$/.test(credential.get())) navigate();
  else showSignIn("That is not a key or a token: look for a stray character.");
}

export function start() {
  find("#sign-in").addEventListener("submit", signIn);
  find("#sign-out").addEventListener("click", () => showSignIn());
  find("#refresh").addEventListener("click", refresh);
  find("#skip").addEventListener("click", () => find("main").focus());
  addEventListener("unauthenticated", (event) => showSignIn(event.detail));
  addEventListener("hashchange", () => credential.get() && navigate());
  setInterval(() => {
    const isInUse = document.activeElement.matches("#view *, nav *"); // drawing again would lose the focus
    if (isLive && credential.get() && !document.hidden && !isInUse) refresh();
  }, REFRESH_MS);
  if (credential.get()) refresh();
  else showSignIn();
}
