// What waits for a review and what can be undone, under `sable audit ui`. The page only shows the commands.

import { link, request } from "./api.js";
import { badge, empty, fill, folded, h, heading, problem, table, words } from "./dom.js";
import { clock, count, moment, quoted } from "./format.js";
import { change, changes, difference } from "./result.js";

/** @import {Visit} from "./api.js" */
/** @import {Child} from "./dom.js" */

/** How many diffs of a list are open unasked. */
const openDiffs = 5;

/** A command of `sable changes`, with a button that copies it where the browser allows that. @param {string} purpose @param {string[]} argv */
function command(purpose, ...argv) {
  const text = "sable changes " + quoted(argv);
  const copy = h("button.quiet", { "aria-label": "Copy " + text, click: async () => {
    fill(copy, await navigator.clipboard.writeText(text).then(() => "Copied", () => "Not copied"));
  } }, "Copy");
  return h("div.command", {}, h("span.muted", {}, purpose), h("code", {}, text), navigator.clipboard && copy);
}

/** The arguments that name a file, whatever it starts with. @param {any} file @returns {string[]} */
const naming = (file) => (file.argument.startsWith("-") ? ["--", file.argument] : [file.argument]);

/**
 * @param {any} list @param {Record<string, string>} query for a diff @param {AbortSignal} signal
 * @param {(file: any) => Child} state @param {(file: any) => Child} act @returns {Child}
 */
function files(list, query, signal, state, act) {
  let opened = 0;
  return changes(list, (file) => {
    const folder = file.type === "directory";
    const line = h("span.line.wrap", {}, change(file, false), state(file));
    const load = async () => [!folder && difference(await request("console/changes/diff", { query: { ...query, name: file.name }, signal }), file.path), act(file)];
    return folded(line, load, !folder && !(query.undo && file.host === "unchanged") && opened++ < openDiffs);
  });
}

/** @param {any} set @param {AbortSignal} signal */
function pending(set, signal) {
  const state = (/** @type {any} */ file) => [
    file.host === "conflict" && badge("conflict: changed on the host too", "bad"),
    file.host === "same" && badge("the host has this already"),
    file.missing && badge("its content was not stored", "bad"),
  ];
  const ready = set.state !== "running";
  const act = (/** @type {any} */ file) => ready && file.host !== "conflict" && !file.missing && !["protected", "unread"].includes(file.flag)
    && command("Apply only this", "apply", set.id, ...naming(file));
  const byName = set.files.some((/** @type {any} */ file) => ["git", "inflated"].includes(file.flag));
  return h("section.panel.padded.stack", { "aria-label": "Pending changes" },
    h("div.line.wrap", {}, h("h2", {}, "Pending"), h("span.muted", {}, "These have not reached ", h("code", {}, set.workspace))),
    !ready && h("p.notice.info", {}, "The sandbox is still running, so there may be more. They can be applied or discarded once it has ended."),
    set.state === "interrupted" && h("p.notice.warn", {}, "An apply was interrupted. Run it again."),
    h("div.stack", {}, files(set, { id: set.id }, signal, state, act),
      set.gits_own > 0 && h("div.muted", {}, `And ${set.gits_own.toLocaleString("en")} of git's own entries, such as the objects of commits.`)),
    h("div.stack.commands", {},
      command(byName ? "Apply all that need not be named" : "Apply all", "apply", set.id), command("Drop all", "discard", set.id)));
}

/** @param {any} past @param {AbortSignal} signal */
function undoable(past, signal) {
  const id = past.call ?? past.id;
  const undone = (/** @type {any} */ file) => file.host === "unchanged";
  const state = (/** @type {any} */ file) => (undone(file) ? badge("back as it was", "good") : file.host === "conflict" && badge("changed since", "warn"));
  const act = (/** @type {any} */ file) => file.host === "same" && command("Undo only this", "undo", id, ...naming(file));
  // A repository's own files are one entry, whose state is not known.
  const known = past.files.filter((/** @type {any} */ file) => !/(^|\/)\.git$/.test(file.path));
  const done = known.length > 0 && known.every(undone) && !past.file_summary;
  const scope = (/** @type {string} */ to, /** @type {Child} */ label) => h("a", { href: link("changes", { id: to }), "aria-current": to === id && "true" }, label);
  return h("section.panel.padded.stack", { "aria-label": "Changes that can be undone" },
    h("div.line.wrap", {}, h("h2", {}, done ? "Undone" : "Can be undone"),
      past.workspace && h("span.muted", {}, past.undid ? ["The undo of ", h("code", {}, past.undid), " made these in "] : "These were made in ", h("code", {}, past.workspace))),
    (past.calls.length > 1 || past.call) && h("div.line.wrap.scopes", {}, scope(past.id, "All calls"),
      past.calls.map((/** @type {any} */ call) => scope(call.id, [h("code", {}, call.id.slice(0, 8)), " ", clock(call.time)]))),
    past.evicted && h("p.notice.warn", {}, "The earliest changes can no longer be undone: their originals have gone for their age or for room."),
    past.open && h("p.notice.info", {}, "The sandbox is still making changes. Those show here once its next call starts or ends, or the sandbox does."),
    past.beside && h("p.notice.info", {}, "This includes what other calls did at the same time: " + past.beside.join(", ")),
    h("div.stack", {}, files(past, { id, undo: "yes" }, signal, state, act)),
    past.files.length === 0 ? !past.open && h("p.muted", {}, "Taken together, the changes made no difference.")
      : !done && h("div.stack.commands", {}, command(past.call ? "Undo this call" : "Undo all", "undo", id)));
}

/** Keeps an element filled with what is pending and undoable of a sandbox or a call. Returns what brings it up to date. @param {HTMLElement} into @param {string} id @param {AbortSignal} signal @param {(answer: any) => Child} more */
export function watchChanges(into, id, signal, more = () => null) {
  let shown = "";
  async function refresh() {
    try {
      const answer = await request("console/changes/of", { query: { id }, signal });
      if (shown === (shown = JSON.stringify(answer))) return;
      fill(into, answer.error && problem(answer.error), answer.pending && pending(answer.pending, signal), answer.undoable && undoable(answer.undoable, signal), more(answer));
    } catch (error) {
      shown = "";
      fill(into, problem(error));
    }
  }
  addEventListener("focus", refresh, { signal }); // the user is back from a terminal
  return refresh;
}

/** @param {HTMLElement} root @param {Visit} visit */
export async function changesView(root, { query: { id }, signal }) {
  const body = h("div.stack.loose");
  if (id) {
    const timeline = h("span");
    fill(root, h("div.title", {}, heading("Changes of ", h("code", {}, id)), timeline), body);
    return watchChanges(body, id, signal, (answer) => {
      fill(timeline, answer.logged && h("a.button", { href: link("find", { id }) }, "Timeline"));
      return !answer.pending && !answer.undoable && !answer.error && empty(words(
        "Nothing is pending, and nothing can be undone. Either it changed no host folder, its changes were discarded, it ran with `--no-undo`, or its originals have gone for their age or for room."));
    })();
  }
  fill(root, h("div.title", {}, heading("Changes to host folders")), body);
  /** @param {any} each @param {Child} state */
  const row = (each, state) => h("tr", {},
    h("td.mono.muted", {}, moment(each.created_at)), h("td", {}, state),
    h("td.wide", {}, h("div.line", {}, h("a.row-link", { href: link("changes", { id: each.id }), "data-step": true, title: each.workspace }, each.workspace))),
    h("td.muted", {}, count(each.changes, "change")), h("td.mono.muted", {}, each.id));
  async function refresh() {
    try {
      const { pending, undoable, error } = await request("console/changes", { signal });
      const rows = [
        ...pending.reverse().map((/** @type {any} */ set) => row(set, badge(set.state === "pending" ? "pending" : "pending, " + set.state, "warn"))),
        ...undoable.reverse().map((/** @type {any} */ past) => row(past, badge(past.undid ? "an undo" : "originals kept", past.undid ? "" : "info"))),
      ];
      if (shown === (shown = JSON.stringify([pending, undoable, error]))) return;
      fill(body, error && problem(error), rows.length > 0 ? table(["Since (UTC)", "State", "Folder", "Changes", "Id"], h("tbody", {}, rows))
        : !error && empty(words("Nothing is pending, and nothing can be undone. What code changes in a `--workspace` or another writable mount shows here.")));
    } catch (error) {
      shown = "";
      fill(body, problem(error));
    }
  }
  let shown = "";
  addEventListener("focus", refresh, { signal });
  await refresh();
}
