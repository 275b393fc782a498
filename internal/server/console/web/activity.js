import { link, request } from "./api.js";
import { badge, field, fill, h, heading, problem, select, table } from "./dom.js";
import { count, duration, moment, status, statuses } from "./format.js";

/** @import {Visit} from "./api.js" */

const pageRows = 50;
const periods = [["", "Any time"], ["1", "Last hour"], ["24", "Last 24 hours"], ["168", "Last 7 days"], ["720", "Last 30 days"], ["between", "Between…"]];

/** @param {HTMLElement} root @param {Visit} visit */
export async function activity(root, { query, session, signal }) {
  const time = (/** @type {string} */ name) => h("input", { name, type: "datetime-local", value: query[name] });
  const fields = {
    of: field("Show", select("of", [["", "Calls"], ["sandboxes", "Sandboxes"]], query.of)),
    status: field("Status", select("status", [["", "Any status"], ...[...statuses].map(([name, [label]]) => [name, label])], query.status)),
    tenant: session.admin && field("Tenant", h("input", { name: "tenant", value: query.tenant, placeholder: "All", autocomplete: "off" })),
    hours: field("When", select("hours", periods, query.hours)),
    since: field("From (UTC)", time("since")),
    until: field("To (UTC)", time("until")),
  };
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    load(chosen());
  };
  const form = h("form.filters", { change: submit, submit }, Object.values(fields), h("button", {}, "Refresh"));
  const chosen = () => /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));
  const [results, note, pager] = [h("div"), h("p.muted", { role: "status" }), h("span.buttons")];
  fill(root, h("div.title", {}, heading("Activity"), form), results, h("div.pager", {}, note, pager));

  let loading = new AbortController();
  /** @param {Record<string, string>} filter @param {string[]} trail where each page after the first starts, up to this one */
  async function load(filter, trail = []) {
    loading.abort();
    const until = AbortSignal.any([signal, (loading = new AbortController()).signal]);
    const [sandboxes, between] = [filter.of === "sandboxes", filter.hours === "between"];
    fields.status.hidden = sandboxes;
    fields.since.hidden = fields.until.hidden = !between;
    history.replaceState(trail, "", link("activity", filter)); // so that Back returns to this page
    const tenants = session.admin && !filter.tenant;
    const body = h("tbody");
    const list = table(["Time (UTC)", ...(sandboxes ? ["Back end"] : ["Status", "Call", "Took"]), "Sandbox", tenants && "Tenant"], body);
    const paged = pager.contains(document.activeElement);
    results.ariaBusy = "true";
    try {
      const asked = {
        ...filter, hours: "", at: trail.at(-1), limit: pageRows, tenant: filter.tenant?.trim(),
        since: between ? utc(filter.since) : filter.hours && new Date(Date.now() - Number(filter.hours) * 3_600_000).toISOString(),
        until: between ? utc(filter.until) : "",
      };
      // The server bounds the work of each answer, so a page of rare rows comes in several.
      do {
        const page = await request("console/activity", { query: asked, signal: until });
        for (const row of page.rows) body.append(rowOf(row, tenants));
        if (!list.isConnected) fill(results, list);
        asked.at = page.next;
        asked.limit -= page.rows.length;
        if (page.next) fill(note, `Searched back to ${moment(page.reached)}…`);
      } while (asked.at && asked.limit > 0);
      const found = body.children.length;
      const filtered = filter.status || filter.tenant || filter.hours || trail.length > 0;
      if (!found) fill(results, h("p.panel.empty", {}, filtered ? "Nothing matches." : "Nothing has been recorded yet. What runs in a sandbox shows here."));
      fill(note, found > 0 && `Page ${trail.length + 1}, ${sandboxes ? count(found, "sandbox", "sandboxes") : count(found, "call")}, newest first`);
      const next = asked.at ?? "";
      fill(pager, (next || trail.length > 0) && [
        h("button", { id: "newer", disabled: trail.length === 0, click: () => load(filter, trail.slice(0, -1)) }, "Newer"),
        h("button", { id: "older", disabled: !next, click: () => load(filter, [...trail, next]) }, "Older"),
      ]);
      if (paged) body.querySelector("a")?.focus();
    } catch (error) {
      if (until.aborted) return;
      fill(results, problem(error));
      fill(note);
      fill(pager);
    }
    results.ariaBusy = null;
  }
  await load(chosen(), Array.isArray(history.state) ? history.state : []);
}

/** @param {string} local what a datetime-local input holds */
const utc = (local) => local && new Date(local + "Z").toISOString();

/** @param {any} row @param {boolean} tenants */
function rowOf(row, tenants) {
  const open = (/** @type {string} */ text) => h("a.row-link", { href: link("sandbox", { sandbox: row.sandbox_id, call: row.id }), "data-step": true, title: text }, text);
  const isolation = row.isolation;
  const marks = [
    row.limits_hit?.map((/** @type {string} */ limit) => !row.status.endsWith(limit) && badge(limit.replace("_", " ") + " limit", "warn")),
    row.denied && badge(`${row.denied} denied`, "bad"),
    row.files && badge(count(row.files, "file")),
    row.displays && badge(count(row.displays, "display")),
    isolation?.weakened?.length > 0 && badge("weakened", "warn"),
  ];
  return h("tr", {},
    h("td.mono.muted", {}, moment(row.time)),
    !isolation && h("td", {}, status(row.status)),
    h("td.wide", {}, h("div.line", {}, open(isolation ? `${isolation.backend}, ${isolation.level} isolation, image ${isolation.image}` : row.command || row.id), marks)),
    !isolation && h("td.mono.muted", {}, row.wall_ms !== null && duration(row.wall_ms)),
    h("td.mono.muted", {}, row.sandbox_id),
    tenants && h("td", {}, row.tenant || "-"));
}
