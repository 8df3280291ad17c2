// Sign-in, the menu, and the one way in which a view is chosen, loaded, refreshed and drawn.
import { api, credential, withQuery } from "./api.js";
import { el, show } from "./dom.js";
import { capital, empty, gatewayNow, notice, setClock, when } from "./ui.js";

const REFRESH_MS = 30_000;
const FIRST_RETRY_MS = 1000;
const REDRAW_MS = 5000; // for the ages on the page
const find = (selector) => document.querySelector(selector);

/**
 * A view is at #/{id}/{parts...}?{query}. Its functions take a page: {overview, parts, query, state, data,
 * isCurrent}. `state` is the view's own, and outlasts every refresh. `data` is what load() last gave for these
 * parts, and `isCurrent` says whether that was for this query too.
 *   title     is its name in the menu; a function of the parts keeps it out of the menu
 *   shown     says from the overview whether this client is offered it
 *   defaults  gives the parts for an address that has none, from the overview and the last parts there were
 *   load      fetches the data; it is told whether this is only a poll
 *   local     lists the keys of the query that load() does not read
 *   pollMs    says from the data how soon to load again, while something is under way
 *   render    gives the elements. It is called often, and changes nothing
 *   early     has render() called before there is any data
 *   counted   says that it shows usage figures, whose age is then given
 */
let views;

let session = newSession();
let timer, turn;

function newSession() {
  return { states: new Map(), failures: 0, lastParts: [] };
}

function decodePart(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // an address that was cut short
  }
}

export const address = (id, parts = [], query = {}) =>
  withQuery(["#", id, ...parts.map(encodeURIComponent)].join("/"), query);

/** The page's own address, with these keys of its query changed or, if empty, taken out. */
export const amended = (page, changes) => address(page.view.id, page.parts, { ...page.query, ...changes });

/** Goes there, or loads it afresh if that is where the user is. */
export function go(hash) {
  if (hash === location.hash) refresh();
  else location.hash = hash;
}

function currentPage(hash = location.hash) {
  const { overview, states, loaded } = session;
  const [, path, search] = hash.match(/^([^?]*)\??(.*)$/);
  let [id, ...parts] = path.split("/").slice(1).filter(Boolean).map(decodePart);
  const query = Object.fromEntries(new URLSearchParams(search));
  const view = views.find((each) => each.id === id && each.shown(overview)) ?? views[0];
  if (!parts.length && view.defaults) {
    parts = view.defaults(overview, session.lastParts);
    if (hash === location.hash) history.replaceState(null, "", address(view.id, parts, query));
  }
  if (parts.length && hash === location.hash) session.lastParts = parts;
  if (!states.has(view)) states.set(view, {});
  const subject = address(view.id, parts);
  const source = address(view.id, parts, { ...query, ...Object.fromEntries(view.local.map((key) => [key])) });
  const { data, time } = !view.load
    ? { time: session.overviewTime }
    : loaded?.subject === subject
      ? loaded
      : {};
  const isCurrent = !view.load || loaded?.source === source;
  return { view, overview, parts, query, state: states.get(view), subject, source, data, time, isCurrent };
}

function failureNotice(page) {
  if (!session.failure) return null;
  const isOld = page?.isCurrent && page.time;
  return notice(
    "bad",
    el("strong", isOld ? "Could not refresh. " : "Could not load. "),
    capital(session.failure.message).replace(/\.?$/, ". "),
    isOld && "What you see may no longer be so. ",
    !isFinal(session.failure) && "Trying again…",
  );
}

const isFinal = (error) => [400, 403, 404].includes(error.status);

function drawFrame(page) {
  const { overview, view, parts, time } = page;
  const title = typeof view.title === "string" ? view.title : view.title(parts);
  const link = (each) =>
    el("a", { href: `#/${each.id}`, "aria-current": each === view && "page" }, each.title);
  show(find("nav"), views.filter((each) => typeof each.title === "string" && each.shown(overview)).map(link));
  show(find("#who"), el("strong", overview.client), overview.admin ? "Administrator" : "Provider");
  show(find("#title"), title);
  show(
    find("#updated"),
    time && ["Updated ", when(time)],
    view.counted && overview.updated && [time ? ", counted " : "Counted ", when(overview.updated)],
  );
  document.title = `${title} · Landfall`;
}

/** Draws the view again from its data and its state. It calls no one. */
export function redraw() {
  if (!credential.get() || !(session.overview || session.failure)) return;
  const page = session.overview && currentPage();
  find("#sign-in").hidden = true;
  find("#shell").hidden = false;
  if (page) drawFrame(page);
  find("#refresh").ariaBusy = session.isLoading ? "true" : null;
  find("#view").ariaBusy = page && !page.isCurrent && !session.failure ? "true" : null;
  show(find("#failure"), failureNotice(page));
  const canRender = page && (page.data !== undefined || !page.view.load || page.view.early);
  const content = canRender ? page.view.render(page) : !session.failure && empty("Loading…");
  show(find("#view"), el("div.stack", { key: page?.view.id }, content));
}

async function loadOverview(isWanted) {
  const overview = await api("api/_overview");
  if (!isWanted()) return;
  if (session.client !== overview.client) session = { ...newSession(), isLoading: true };
  setClock(overview.time);
  Object.assign(session, { overview, client: overview.client, overviewTime: gatewayNow() });
}

/** Loads the view, and arranges the next time. Of loads that overlap, the last to begin counts. */
async function load({ isWhole, isPoll }) {
  const mine = (turn = Symbol());
  const isWanted = () => turn === mine;
  clearTimeout(timer);
  Object.assign(session, { isLoading: true, isDue: false });
  redraw();
  let waitMs, failure;
  try {
    const { view } = session.overview ? currentPage() : {};
    const isOld = gatewayNow() - session.overviewTime >= REFRESH_MS;
    if (isWhole || isOld || !view?.load || view.counted) await loadOverview(isWanted);
    if (!isWanted()) return;
    redraw();
    const page = currentPage();
    const data = await page.view.load?.(page, isPoll);
    if (!isWanted()) return;
    session.loaded = { subject: page.subject, source: page.source, data, time: gatewayNow() };
    waitMs = page.view.pollMs?.(data) || REFRESH_MS;
  } catch (error) {
    if (!isWanted()) return;
    if (error.status === 403 && !session.overview) return showSignIn(error.message);
    failure = error;
    if (!isFinal(error)) waitMs = Math.max(error.waitMs ?? 0, FIRST_RETRY_MS * 2 ** session.failures);
  }
  Object.assign(session, { failure, failures: failure ? session.failures + 1 : 0, isLoading: false });
  const again = () => (session.isDue = document.hidden) || load({ isPoll: !failure && waitMs < REFRESH_MS });
  timer = setTimeout(again, Math.min(waitMs || REFRESH_MS, REFRESH_MS));
  redraw();
}

export const refresh = () => credential.get() && load({ isWhole: true });

function navigate(event) {
  if (!credential.get()) return;
  const before = session.overview && currentPage(new URL(event.oldURL).hash);
  const page = session.overview && currentPage();
  if (page && page.source === before?.source && page.isCurrent) return redraw();
  session.failure = null;
  load({});
  if (page?.view === before?.view) return;
  find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** What has been typed stays for the same client, as a token can expire at any moment. */
function showSignIn(problem) {
  credential.forget();
  clearTimeout(timer);
  turn = null;
  session = { ...newSession(), ...(problem && { client: session.client, states: session.states }) };
  for (const part of ["nav", "#who", "#updated", "#failure", "#view", "#question"]) show(find(part));
  show(find("#title"), "Landfall");
  find("#shell").hidden = true;
  find("#sign-in").hidden = false;
  show(find("#sign-in-error"), problem);
  find("#credential").focus();
}

function signIn(event) {
  event.preventDefault();
  credential.set(find("#credential").value);
  find("#credential").value = "";
  if (/^[\x20-\x7e]+$/.test(credential.get())) refresh();
  else showSignIn("That is not a key or a token: look for a stray character.");
}

/** Takes the views in the menu's order. */
export function start(allViews) {
  views = allViews.map((view) => ({ shown: () => true, local: [], ...view }));
  find("#sign-in").addEventListener("submit", signIn);
  find("#sign-out").addEventListener("click", () => showSignIn());
  find("#refresh").addEventListener("click", refresh);
  find("#skip").addEventListener("click", () => find("main").focus());
  // A link to where the user is already fires no hashchange.
  addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && refresh());
  addEventListener("unauthenticated", (event) => showSignIn(event.detail));
  addEventListener("hashchange", navigate);
  addEventListener("visibilitychange", () => !document.hidden && session.isDue && refresh());
  setInterval(redraw, REDRAW_MS);
  if (credential.get()) refresh();
  else showSignIn();
}
