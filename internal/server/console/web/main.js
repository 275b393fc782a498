import { activity } from "./activity.js";
import { Refusal, link, request, storeKey, storedKey } from "./api.js";
import { chainBadge, chainView } from "./chain.js";
import { field, fill, h, heading, problem } from "./dom.js";
import { live } from "./live.js";
import { timeline } from "./timeline.js";
import { tryCode } from "./try.js";

/** @import {Session, Visit} from "./api.js" */

const bar = /** @type {HTMLElement} */ (document.getElementById("bar"));
const main = /** @type {HTMLElement} */ (document.getElementById("view"));

/** @type {Session | undefined} */
let session;
let signedIn = new AbortController();
let visit = new AbortController();

/** @type {Map<string, (root: HTMLElement, visit: Visit) => Promise<void>>} */
const logViews = new Map([["activity", activity], ["sandbox", timeline], ["chain", chainView], ["find", find]]);
const allViews = new Map([...logViews, ["live", live], ["try", tryCode]]);

/** @param {HTMLElement} root @param {Visit} visit */
async function find(root, { query, signal }) {
  fill(root, heading("Find"));
  location.replace(link("sandbox", await request("console/find", { query, signal })));
}

async function route() {
  if (location.hash.startsWith("#key=")) return start();
  if (!session) return;
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [, name, search] = /^#\/(\w+)\??(.*)/.exec(location.hash) ?? [];
  const views = session.log_only ? logViews : allViews;
  const shown = views.has(name) ? name : "activity";
  for (const tab of bar.querySelectorAll("nav a")) tab.ariaCurrent = tab.getAttribute("href") === link(shown) ? "page" : null;
  const root = h("div");
  fill(main, root);
  // A view has made its heading by the time that it first waits, and may then move the focus.
  const done = views.get(shown)?.(root, { query: Object.fromEntries(new URLSearchParams(search)), session, signal });
  document.title = root.querySelector("h1").textContent + " · Sable";
  scrollTo(0, 0);
  if (!root.contains(document.activeElement)) root.querySelector("h1").focus();
  try {
    await done;
  } catch (error) {
    if (!signal.aborted) root.append(problem(error));
  }
}

/** Goes to an address, even if it is the present one. @param {string} hash */
function go(hash) {
  if (location.hash === hash) route();
  else location.hash = hash;
}

function themeButton() {
  const themes = ["auto", "light", "dark"];
  const button = h("button.quiet", { id: "theme", click: () => apply(themes[(themes.indexOf(current()) + 1) % themes.length]) });
  const current = () => localStorage.getItem("sable-theme") ?? "auto";
  const apply = (/** @type {string} */ theme) => {
    localStorage.setItem("sable-theme", theme);
    document.documentElement.dataset.theme = theme;
    fill(button, "Theme: " + theme);
  };
  apply(current());
  return button;
}

const brand = () => h("span.brand", {}, "Sable");

/** @param {Session} who @param {string} key */
function enter(who, key) {
  signedIn.abort();
  signedIn = new AbortController();
  storeKey(key);
  session = who;
  const id = h("input", { id: "find", type: "search", required: true, placeholder: "Find an id  /", "aria-label": "Find a sandbox or a call by its id", autocomplete: "off", spellcheck: "false" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    go(link("find", { id: id.value.trim() }));
    id.value = "";
  };
  const tabs = who.log_only ? ["Activity"] : ["Activity", "Live", "Try"];
  fill(bar,
    brand(),
    h("nav", {}, tabs.map((name) => h("a", { href: link(name.toLowerCase()) }, name))),
    h("form", { role: "search", submit }, id),
    chainBadge(signedIn.signal),
    !who.log_only && h("span.who", {}, who.tenant, who.admin && who.tenant !== "admin" && " (admin)"),
    themeButton(),
    h("button.quiet", { id: "sign-out", click: () => { history.replaceState(null, "", link("activity")); signIn(); } }, "Sign out"));
  route();
}

/** Forgets the key and all that it showed, and asks for one. @param {unknown} [why] */
function signIn(why) {
  signedIn.abort();
  visit.abort();
  storeKey("");
  session = undefined;
  const input = h("input", { id: "key", type: "password", required: true, autocomplete: "off" });
  const verdict = h("div", {}, why ? problem(why) : null);
  const submit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    try {
      const key = input.value.trim();
      enter(await ask(key), key);
    } catch (error) {
      fill(verdict, problem(error));
      input.select();
    }
  };
  document.title = "Sign in · Sable";
  fill(bar, brand(), themeButton());
  fill(main, h("form.panel.sign-in", { submit },
    heading("Sign in"),
    h("p.muted", {}, "Use a key from ", h("code", {}, "sable key create"), ", or open the address that ", h("code", {}, "sable audit ui"), " printed. The key stays in this tab."),
    field("Key", input), verdict, h("button.primary", {}, "Sign in")));
  input.focus();
}

/** @param {string} key @returns {Promise<Session>} */
async function ask(key) {
  if (!/^[!-~]+$/.test(key)) throw new Error("that is not a key; paste all of it, and nothing else");
  return request("console/session", { key });
}

async function start() {
  const [, linked] = /^#key=(.*)/.exec(location.hash) ?? [];
  if (linked !== undefined) {
    history.replaceState(null, "", link("activity"));
    // On a server, a stranger's link could otherwise sign its reader in as the stranger.
    const who = await ask(linked).catch(() => undefined);
    if (who?.log_only) return enter(who, linked);
  }
  const key = storedKey();
  if (!key) return signIn(linked === undefined ? undefined : "the key in that address does not open this console");
  try {
    enter(await ask(key), key);
  } catch (error) {
    if (error instanceof Refusal && error.status !== 401) fill(main, problem(error)); // the key may still be good
    else signIn(error);
  }
}

/** "/" goes to the search box, and j and k to the next and the previous row or call. @param {KeyboardEvent} event */
function shortcut(event) {
  const at = /** @type {HTMLElement} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey || at.matches("input, textarea, select, dialog *")) return;
  const steps = /** @type {HTMLElement[]} */ ([...main.querySelectorAll("[data-step]")]);
  const lies = (/** @type {number} */ where) => (/** @type {Node} */ step) => at.compareDocumentPosition(step) & where;
  const to = event.key === "/" ? document.getElementById("find")
    : event.key === "j" ? steps.find(lies(Node.DOCUMENT_POSITION_FOLLOWING))
    : event.key === "k" ? steps.findLast(lies(Node.DOCUMENT_POSITION_PRECEDING))
    : null;
  if (to) {
    event.preventDefault();
    to.focus();
  }
}

addEventListener("hashchange", route);
addEventListener("keydown", shortcut);
addEventListener("refused", (event) => session && signIn(/** @type {CustomEvent} */ (event).detail));
addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a")?.getAttribute("href") === location.hash) route();
});
start();
