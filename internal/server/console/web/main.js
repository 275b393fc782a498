import { activity } from "./activity.js";
import { Refusal, link, request } from "./api.js";
import { chainBadge, chainView } from "./chain.js";
import { changesView } from "./changes.js";
import { empty, field, fill, h, heading, problem, words } from "./dom.js";
import { borrowKey, storeKey, storedKey, withdrawKey } from "./key.js";
import { live } from "./live.js";
import { timeline } from "./timeline.js";
import { forgetDraft, tryCode } from "./try.js";

/** @import {Session, Visit} from "./api.js" */

const bar = /** @type {HTMLElement} */ (document.getElementById("bar"));
const main = /** @type {HTMLElement} */ (document.getElementById("view"));

/** @type {Session | undefined} */
let session;
let signedIn = new AbortController();
let visit = new AbortController();

/** @type {Map<string, (root: HTMLElement, visit: Visit) => Promise<void>>} */
const views = new Map([["activity", activity], ["sandbox", timeline], ["chain", chainView], ["find", find], ["live", live], ["try", tryCode], ["changes", changesView]]);

/** @param {Session} who */
const tabsOf = (who) => (who.log_only ? ["activity", "changes"] : ["activity", "live", "try"]);

/** Returns why this console has no such view, if it has none. @param {string} name @param {Session} who */
function lack(name, who) {
  if (!views.has(name)) return "The console has no view at this address.";
  if (who.log_only && ["live", "try"].includes(name)) return "`sable audit ui` runs no sandboxes. This view is in the console of `sable serve`.";
  if (!who.log_only && name === "changes") return "A server shows no host folders. Run `sable audit ui` on its machine.";
  return "";
}

/** @param {HTMLElement} root @param {Visit} visit */
async function find(root, { query, signal }) {
  fill(root, h("div.title", {}, heading("Find ", h("code", {}, query.id))));
  location.replace(link("sandbox", await request("console/find", { query, signal })));
}

let scrolled = 0;
/** Notes in this entry of the history how far the page is scrolled, for Back and for a reload. */
function notePlace() {
  clearTimeout(scrolled);
  if (main.ariaBusy === null && history.state?.top !== scrollY) history.replaceState({ top: scrollY }, "");
}

async function route() {
  if (location.hash.startsWith("#key=")) return start();
  if (!session) return;
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [, name, search] = /^#?\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const shown = name || "activity";
  for (const tab of bar.querySelectorAll("nav a")) tab.ariaCurrent = tab.getAttribute("href") === link(shown) ? "page" : null;
  const [root, top, lacking] = [h("div"), history.state?.top, lack(shown, session)];
  main.ariaBusy = "true";
  fill(main, root);
  // A view has made its heading by the time that it first waits, and may then move the focus.
  const done = lacking ? fill(root, heading("Not here"), empty(words(lacking)))
    : views.get(shown)?.(root, { query: Object.fromEntries(new URLSearchParams(search)), session, signal });
  document.title = root.querySelector("h1").textContent + " · Sable";
  scrollTo(0, 0);
  if (!root.contains(document.activeElement)) root.querySelector("h1").focus();
  try {
    await done;
  } catch (error) {
    if (!signal.aborted) root.append(problem(error));
  }
  if (signal.aborted) return;
  if (top) scrollTo(0, top);
  main.ariaBusy = null;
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
  const signOut = () => {
    withdrawKey();
    forgetDraft();
    history.replaceState(null, "", link("activity"));
    signIn();
  };
  fill(bar,
    brand(),
    h("nav", {}, tabsOf(who).map((name) => h("a", { href: link(name) }, name[0].toUpperCase() + name.slice(1)))),
    h("form", { role: "search", submit }, id),
    chainBadge(signedIn.signal),
    !who.log_only && h("span.who", {}, who.tenant, who.admin && who.tenant !== "admin" && " (admin)"),
    themeButton(),
    h("button.quiet", { id: "sign-out", click: signOut }, "Sign out"));
  route();
}

/** Forgets the key and all that it showed, and asks for one. @param {unknown} [why] */
function signIn(why) {
  signedIn.abort();
  visit.abort();
  storeKey("");
  session = undefined;
  main.ariaBusy = null;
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
    h("p.muted", {}, "Use a key from ", h("code", {}, "sable key create"), ", or open the address that ", h("code", {}, "sable audit ui"), " printed. The key stays in this console's open tabs."),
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
  const key = storedKey() || (linked === undefined && await borrowKey(resume));
  if (key) await resume(key);
  else signIn(linked === undefined ? undefined : "the key in that address does not open this console");
}

/** Signs in with a key that was good before. @param {string} key */
async function resume(key) {
  try {
    enter(await ask(key), key);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status === 401) return signIn(error);
    fill(bar, brand(), themeButton());
    fill(main, h("div.stack.loose", {}, problem(error), h("div", {}, h("button", { click: () => resume(key) }, "Try again")))); // the key may still be good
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
addEventListener("click", notePlace, { capture: true });
addEventListener("scroll", () => {
  clearTimeout(scrolled);
  scrolled = setTimeout(notePlace, 200);
});
// A link to the view that is open loads it again.
addEventListener("click", (event) => {
  const { target, defaultPrevented, ctrlKey, metaKey, shiftKey } = event;
  if (defaultPrevented || ctrlKey || metaKey || shiftKey || !(target instanceof Element) || target.closest("a")?.getAttribute("href") !== location.hash) return;
  event.preventDefault();
  history.replaceState(null, "");
  route();
});
history.scrollRestoration = "manual";
fill(main);
start();
