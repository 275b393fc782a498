import { Refusal, link, poll, request } from "./api.js";
import { badge, fill, h, heading, problem, table, words } from "./dom.js";
import { count, duration, size } from "./format.js";

/** @import {Visit} from "./api.js" */

const pageRows = 50;

/** Processor, memory and disk. @param {any} usage @returns {HTMLElement[]} */
export function meters(usage) {
  /** @type {[string, number, string][]} */
  const figures = usage && [
    ["CPU", usage.load, `${Math.round(usage.load * 100)}%, ${duration(usage.cpu_ms)} in all`],
    ["Memory", usage.memory / usage.memory_limit, `${size(usage.memory)} of ${size(usage.memory_limit)}`],
    ["Disk", usage.disk / usage.disk_limit, `${size(usage.disk)} of ${size(usage.disk_limit)}`],
  ];
  return figures?.map(([name, share, text]) => {
    const bar = h(share > 0.85 ? "i.high" : "i");
    bar.style.width = Math.min(share, 1) * 100 + "%";
    return h("div.meter", {}, h("span", {}, h("span.name", {}, name + " "), text), h("b", { "aria-hidden": "true" }, bar));
  }) ?? [h("span.muted", {}, "no usage: it did not answer")];
}

/** @param {string} id @param {() => unknown} killed */
export function killButton(id, killed) {
  function confirm() {
    const verdict = h("div");
    const kill = async () => {
      try {
        await request("v1/sandboxes/" + encodeURIComponent(id), { method: "DELETE" });
      } catch (error) {
        if (!(error instanceof Refusal && error.status === 404)) return fill(verdict, problem(error)); // else it ended by itself
      }
      dialog.close();
      document.querySelector("h1")?.focus({ preventScroll: true }); // the button is about to go
      killed();
    };
    const dialog = h("dialog.panel.padded", { close: () => dialog.remove(), "aria-label": "Kill sandbox " + id }, h("div.stack.loose", {},
      h("h2", {}, "Kill sandbox ", h("code", {}, id), "?"),
      h("p.muted", {}, "Its processes end and its scratch files are lost. Whatever the log has of it stays."),
      verdict,
      h("div.buttons", {}, h("button", { autofocus: true, click: () => dialog.close() }, "Cancel"), h("button.danger.primary", { click: kill }, "Kill"))));
    document.querySelector("main")?.append(dialog);
    dialog.showModal();
  }
  return h("button.danger", { click: confirm, "aria-label": "Kill sandbox " + id }, "Kill");
}

/** @param {HTMLElement} root @param {Visit} visit */
export async function live(root, { query, session, signal }) {
  const skip = Math.max(Math.floor(Number(query.skip)) || 0, 0);
  const [body, trouble, note] = [h("tbody"), h("div"), h("p.muted")];
  const list = table(["Sandbox", session.admin && "Tenant", "Template", "Age", "CPU", "Memory", "Disk", h("span.unseen", {}, "Actions")], body);
  const none = h("p.panel.empty", { hidden: true }, "No sandbox is running on this server. Those of the command line are not listed here.");
  const pageLink = (/** @type {string} */ name, /** @type {number} */ to) => h("a.button", { hidden: true, href: link("live", { skip: Math.max(to, 0) }) }, name);
  const [older, newer] = [pageLink("Older", skip - pageRows), pageLink("Newer", skip + pageRows)];
  list.hidden = true;
  fill(root, h("div.title", {}, heading("Live sandboxes")), trouble, list, none, h("div.pager", {}, note, h("span.buttons", {}, older, newer)));

  // Rows are changed in place, so that the focus stays where it is.
  /** @type {Map<string, {row: HTMLElement, cells: HTMLElement[]}>} */
  const rows = new Map();
  /** @param {any} s */
  function addRow(s) {
    const cells = [h("td.muted"), h("td.usage"), h("td.usage"), h("td.usage")];
    const row = h("tr", {},
      h("td.wide", {}, h("div.line.wrap", {},
        session.recording ? h("a.mono", { href: link("sandbox", { sandbox: s.id, before: "end" }), "data-step": true }, s.id) : h("code", { tabindex: -1, "data-step": true }, s.id),
        s.writable_root && badge("writable root, as " + s.user),
        Object.entries(s.labels).slice(0, 4).map(([name, value]) => badge(`${name}: ${value}`)))),
      session.admin && h("td.name", {}, s.tenant),
      h("td.name", {}, s.template, " ", h("span.muted", {}, s.isolation.backend)),
      cells,
      h("td.action", {}, killButton(s.id, refresh)));
    body.append(row);
    rows.set(s.id, { row, cells });
    return { row, cells };
  }
  let asked = 0;
  async function refresh() {
    const turn = ++asked;
    try {
      const { sandboxes, total } = await request("console/live", { query: { skip }, signal });
      if (turn !== asked) return;
      if (skip > 0 && skip >= total) return location.replace(link("live", { skip: Math.max(Math.ceil(total / pageRows) - 1, 0) * pageRows }));
      for (const s of sandboxes) {
        const age = duration(Math.max(Math.round((Date.now() - Date.parse(s.created_at)) / 1000), 1) * 1000);
        const values = [[age, s.state === "paused" && [" ", badge("paused", "info")]], ...meters(s.usage)];
        (rows.get(s.id) ?? addRow(s)).cells.forEach((cell, n) => fill(cell, values[n]));
      }
      for (const [id, { row }] of rows) {
        if (!sandboxes.some((/** @type {any} */ s) => s.id === id) && rows.delete(id)) row.remove();
      }
      [list.hidden, none.hidden, older.hidden, newer.hidden] = [rows.size === 0, total > 0, skip === 0, skip + pageRows >= total];
      fill(note, total > 0 && `${count(total, "sandbox", "sandboxes")}, oldest first. Usage is as each sandbox reports it.`,
        total > 0 && !session.recording && words(" They have no timelines, since the server runs with `--no-audit`."));
      fill(trouble);
      list.ariaBusy = null;
    } catch (error) {
      if (turn !== asked) return;
      fill(trouble, problem(error), rows.size > 0 && h("p.muted.above", {}, "These rows are from the last answer, and may be out of date."));
      [list.ariaBusy, none.hidden] = ["true", true];
    }
  }
  await refresh();
  poll(signal, () => 2000, refresh);
}
