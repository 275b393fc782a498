import { link, request } from "./api.js";
import { badge, empty, field, fill, h, heading, problem, select, table, words } from "./dom.js";
import { count, duration, moment, status, statuses } from "./format.js";

/** @import {Visit} from "./api.js" */
/** All that decides the rows, as the address has it. pages lists where each page after the first starts. @typedef {Record<string, string>} View */

const pageRows = 50;
const periods = [["", "Any time"], ["1", "Last hour"], ["24", "Last 24 hours"], ["168", "Last 7 days"], ["720", "Last 30 days"], ["between", "Between…"]];

/** One end of a period: a day, and perhaps a minute of it. @param {string} name @param {string} label @param {string} value */
function periodEnd(name, label, value = "") {
  const [day, minute = ""] = value.split("T");
  const date = h("input", { name, type: "date", value: day, max: "9999-12-31", "aria-label": label + ", date" });
  const time = h("input", { name: name + "-time", type: "time", value: minute, "aria-label": label + ", time of day, if any" });
  const typed = () => date.value && date.value + (time.value && "T" + time.value.slice(0, 5));
  let misread = value !== "" && !value.startsWith(typed() || "?");
  const element = h("div.field", { change: () => (misread = false) }, h("span", {}, label + " (UTC)"), h("div.line", {}, date, time));
  /** Says what keeps the two boxes from making a time. */
  const fault = () => misread ? `the address has “${value}” for ${label}, which is no date; choose one`
    : date.validity.badInput || (time.value && !date.value) ? `the date of ${label} is not complete; finish it, or clear both boxes`
    : time.validity.badInput ? `the time of ${label} is not complete; finish it, or clear it for the whole day` : "";
  return { element, value: () => (misread ? value : typed()), fault };
}

/** The start of a day or a minute, or with through its end. @param {string} text */
function instant(text, through = false) {
  if (!text) return "";
  const wholeDay = !text.includes("T");
  const time = Date.parse(text + (wholeDay ? "T00:00Z" : "Z")) + (through ? (wholeDay ? 86_400_000 : 60_000) : 0);
  return new Date(Math.min(time, Date.UTC(9999, 11, 31))).toISOString();
}

/** @param {HTMLElement} root @param {Visit} visit */
export async function activity(root, { query, session, signal }) {
  const [since, until] = [periodEnd("since", "From", query.since), periodEnd("until", "To", query.until)];
  const choices = {
    of: select("of", [["", "Calls"], ["sandboxes", "Sandboxes"]], query.of === "sandboxes" ? query.of : ""),
    status: select("status", [["", "Any status"], ...[...statuses].map(([name, [label]]) => [name, label])], query.status),
    tenant: select("tenant", [["", "All tenants"]], query.tenant),
    hours: select("hours", periods, query.since || query.until ? "between" : query.hours, (hours) => `Last ${hours} hours`),
  };
  const [statusField, tenantField] = [field("Status", choices.status), field("Tenant", choices.tenant)];
  tenantField.hidden = !query.tenant && (!session.admin || session.log_only);
  /** @returns {View} */
  function chosen() {
    const [of, hours] = [choices.of.value, choices.hours.value];
    const between = hours === "between";
    return { of, status: of ? "" : choices.status.value, tenant: choices.tenant.value, hours, since: between ? since.value() : "", until: between ? until.value() : "" };
  }
  const fault = () => (choices.hours.value === "between" ? since.fault() || until.fault() : Number(choices.hours.value) >= 0 ? "" : "the period in the address is no number of hours; choose one");

  /** @type {View} */
  let view = { ...chosen(), pages: query.pages };
  /** @type {EventTarget | null} the box in which a date is being typed, each digit of which is a change */
  let typing = null;
  /** Shows another view, as a new entry of the history unless the last was only a step towards it. @param {View} next */
  function go(next, replace = false) {
    const address = link("activity", (view = next));
    if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
    return (loaded = load());
  }
  const ends = h("div.filters", {}, since.element, until.element);
  const form = h("form.filters", {
    change: (/** @type {Event} */ { target }) => {
      go(chosen(), target === typing);
      typing = target instanceof HTMLInputElement ? target : null;
    },
    // Half a date changes no value, so no change is reported.
    focusout: () => fault() !== shownFault && go(chosen(), true),
    submit: (/** @type {Event} */ event) => {
      event.preventDefault();
      go({ ...chosen(), pages: view.pages }, true);
      listTenants();
    },
  }, field("Show", choices.of), statusField, tenantField, field("When", choices.hours), h("button", {}, "Refresh"), ends);

  /** @type {Record<string, View | undefined>} */
  let beside = {};
  /** A click that comes while rows are loading is for the page after those. @param {string} id @param {string} label */
  const pageLink = (id, label) => h("a.button", { id, hidden: true, click: async (/** @type {MouseEvent} */ event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    for (let awaited; awaited !== loaded;) await (awaited = loaded);
    if (!beside[id] || signal.aborted) return;
    typing = null;
    await go(beside[id]);
    results.querySelector("a")?.focus();
  } }, label);
  const pager = [pageLink("newer", "Newer"), pageLink("older", "Older")];
  const [results, note] = [h("div"), h("p.muted", { role: "status" })];
  fill(root, h("div.title", {}, heading("Activity"), form),
    !session.recording && h("p.notice.warn.above", {}, words("This server runs with `--no-audit`, so nothing that it runs is recorded or listed here.")),
    results, h("div.pager", {}, note, h("span.buttons", {}, pager)));

  async function listTenants() {
    /** @type {string[]} */
    const names = session.admin ? await request("console/tenants", { signal }).catch(() => []) : []; // the rows say what is wrong
    const listed = new Set([...choices.tenant.options].map((option) => option.value));
    for (const name of names) if (!listed.has(name)) choices.tenant.append(h("option", { value: name }, name));
    if (names.length > 0) tenantField.hidden = false;
  }

  let loading = new AbortController();
  let shownFault = "";
  async function load() {
    loading.abort();
    const wanted = AbortSignal.any([signal, (loading = new AbortController()).signal]);
    const { pages, ...filter } = view;
    const trail = pages ? pages.split(".") : [];
    const [sandboxes, between] = [filter.of === "sandboxes", filter.hours === "between"];
    statusField.hidden = sandboxes;
    ends.hidden = !between;
    const tenants = !tenantField.hidden && !filter.tenant;
    const body = h("tbody");
    const list = table(["Time (UTC)", ...(sandboxes ? ["Back end"] : ["Status", "Call", "Took"]), "Sandbox", tenants && "Tenant"], body);
    results.ariaBusy = "true";
    beside = { newer: trail.length > 0 ? { ...filter, pages: trail.slice(0, -1).join(".") } : undefined };
    for (const button of pager) button.href = link("activity", view);
    try {
      if ((shownFault = fault())) throw new Error(shownFault);
      const asked = {
        ...filter, hours: "", at: trail.at(-1), limit: pageRows,
        since: between ? instant(filter.since) : filter.hours && new Date(Math.max(Date.now() - Number(filter.hours) * 3_600_000, 0)).toISOString(),
        until: instant(filter.until, true),
      };
      // The server bounds the work of each answer, so a page of rare rows comes in several.
      do {
        const page = await request("console/activity", { query: asked, signal: wanted });
        for (const row of page.rows) body.append(rowOf(row, tenants));
        if (!list.isConnected) fill(results, list);
        asked.at = page.next;
        asked.limit -= page.rows.length;
        if (page.next) fill(note, `Searched back to ${moment(page.reached)}…`);
      } while (asked.at && asked.limit > 0);
      const found = body.children.length;
      if (!found) fill(results, nothing(filter, trail.length > 0, session.recording));
      fill(note, found > 0 && `Page ${trail.length + 1}, ${sandboxes ? count(found, "sandbox", "sandboxes") : count(found, "call")}, newest first`);
      if (asked.at) beside.older = { ...filter, pages: [...trail, asked.at].join(".") };
    } catch (error) {
      if (wanted.aborted) return;
      fill(results, problem(error));
      fill(note);
    }
    for (const button of pager) {
      button.hidden = !beside[button.id];
      button.href = link("activity", beside[button.id]);
    }
    results.ariaBusy = null;
  }

  history.replaceState(history.state, "", link("activity", view));
  let loaded = listTenants().then(load);
  await loaded;
}

/** Says why there are no rows. @param {View} filter @param {boolean} paged @param {boolean} recording */
function nothing({ of, status, tenant, hours }, paged, recording) {
  if (paged) return empty("Nothing older matches.");
  if (status || tenant || hours) return empty("Nothing matches these filters. ", h("a", { href: link("activity", { of }) }, "Clear them"));
  if (!recording) return empty("The log has nothing of yours from earlier either.");
  return empty(words(`Nothing has been recorded yet. Each ${of ? "sandbox" : "call"} shows here, unless it runs with \`--no-audit\`.`));
}

/** @param {any} row @param {boolean} tenants */
function rowOf(row, tenants) {
  const open = (/** @type {string} */ text) => h("a.row-link", { href: link("sandbox", { sandbox: row.sandbox_id, call: row.id }), "data-step": true, title: text }, text);
  const isolation = row.isolation;
  const marks = [
    row.owner && (row.owner === "gone" ? badge("Sable was killed", "bad") : badge("running", "good")),
    row.limits_hit?.map((/** @type {string} */ limit) => !row.status.endsWith(limit) && badge(limit.replace("_", " ") + " limit", "warn")),
    row.denied && badge(`${row.denied} denied`, "bad"),
    row.held && badge(`${row.held} held`, "warn"),
    row.files && badge(count(row.files, "file")),
    row.displays && badge(count(row.displays, "display")),
    row.user && badge(isolation ? "writable root, as " + row.user : "as " + row.user),
    isolation?.weakened?.length > 0 && badge("weakened", "warn"),
  ];
  return h("tr", {},
    h("td.mono.muted", {}, moment(row.time)),
    !isolation && h("td", {}, status(row.status)),
    h("td.wide", {}, h("div.line", {}, open(isolation ? `${isolation.backend}, ${isolation.level} isolation, image ${isolation.image}` : row.command || row.id), marks)),
    !isolation && h("td.mono.muted", {}, row.wall_ms !== null && duration(row.wall_ms)),
    h("td.mono.muted", {}, row.sandbox_id),
    tenants && h("td.name", {}, row.tenant || "-"));
}
