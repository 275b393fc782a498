import { poll, request } from "./api.js";
import { facts, fill, h, heading, sentence } from "./dom.js";
import { count, moment } from "./format.js";

/** @import {Visit} from "./api.js" */
/** @typedef {{state: string, whole?: string, current?: boolean, progress?: number, reason?: string, report?: Record<string, number>}} Chain */

/** @param {AbortSignal} signal @returns {Promise<Chain>} */
export async function checkChain(signal, method = "GET") {
  /** @type {Chain} */
  const chain = await request("console/chain", { signal, method }).catch((error) => ({ state: "unchecked", reason: error.message }));
  if (!signal.aborted) dispatchEvent(new CustomEvent("chain", { detail: chain }));
  return chain;
}

/** @param {AbortSignal} signal @param {(chain: Chain) => void} show */
export const onChain = (signal, show) => addEventListener("chain", (event) => show(/** @type {CustomEvent} */ (event).detail), { signal });

/** Says no more than was checked. @param {Chain} chain @returns {{tone: string, label: string, detail: string}} */
export function verdict({ state, whole = "", current, progress, reason }) {
  const share = progress ? `, ${Math.min(Math.floor(progress * 100), 99)}%` : "";
  const read = `The whole log was last read at ${whole && moment(whole)} UTC`;
  switch (state) {
    case "empty":
      return { tone: "", label: "No log", detail: "Nothing has been recorded." };
    case "checking":
      return { tone: "info", label: "Checking chain" + share, detail: "The log is being read for the first time. There is no verdict until that ends." };
    case "verified":
      return current
        ? { tone: "good", label: "Chain verifies", detail: `${read}, and newer records since.` }
        : { tone: "info", label: "Checking chain" + share, detail: `${read}, and verified. The newest records may not have been checked yet.` };
    case "broken":
      return { tone: "bad", label: "Chain is broken", detail: reason ? sentence(reason) : "The log was changed. Tell the server's operator." };
    default:
      return { tone: "warn", label: "Chain not checked", detail: sentence(reason ?? "the server could not read the log; tell its operator") };
  }
}

/** The badge in the top bar, which keeps every view informed. @param {AbortSignal} signal */
export function chainBadge(signal) {
  const element = h("a.badge", { id: "chain", href: "#/chain" }, "Checking chain");
  let busy = true;
  onChain(signal, (chain) => {
    const { tone, label, detail } = verdict(chain);
    busy = tone === "info" || chain.progress !== undefined;
    element.className = "badge " + tone;
    element.title = detail;
    fill(element, label);
  });
  checkChain(signal).then(() => poll(signal, () => (busy ? 1000 : 5000), () => checkChain(signal)));
  return element;
}

/** @param {HTMLElement} root @param {Visit} visit */
export async function chainView(root, { session, signal }) {
  const [summary, figures] = [h("div", { role: "status" }), h("div.stack.loose")];
  fill(root,
    heading("The audit chain"),
    h("div.panel.padded.stack", {}, summary, figures,
      session.admin && h("div", {}, h("button", { id: "again", click: () => checkChain(signal, "POST") }, "Read the whole log again"))),
    h("p.muted.prose", {},
      "Each record is signed and linked to the one before, so none can be edited, removed or moved unseen. ",
      "A change to an older record shows at the next reading of the whole log, or, if it is an edit, when a timeline shows that record. ",
      "This page trusts the key beside the log. An older copy of the log, or a new log under a new key, verifies too: to rule those out, run ",
      h("code", {}, "sable audit verify --checkpoint"), "."));
  let shown = "";
  onChain(signal, (chain) => {
    const { tone, label, detail } = verdict(chain);
    const { report, progress } = chain;
    if (shown !== label) fill(summary, h("p.notice." + tone, {}, label + "."));
    shown = label;
    fill(figures, h("p", {}, detail), facts([
      ["Covers", report && count(report.records, "record") + (report.records ? `, ${report.first} to ${report.last}` : "")],
      ["Pruned", report?.pruned ? count(report.pruned, "record") : ""],
      ["Reading", progress !== undefined && h("progress", { value: progress, "aria-label": "Records read" })],
    ]));
  });
  await checkChain(signal);
}
