import { link, poll, request } from "./api.js";
import { checkChain, onChain, verdict } from "./chain.js";
import { badge, facts, fill, h, heading, problem } from "./dom.js";
import { duration, moment, size } from "./format.js";
import { killButton, meters } from "./live.js";
import { Story, anything, isEmpty } from "./story.js";

/** @import {Visit} from "./api.js" */
/** @import {Entry} from "./story.js" */

/** How many records a page holds before the rest go on another. */
const maxRecords = 25_000;

/** @param {HTMLElement} root @param {Visit} visit */
export async function timeline(root, { query, session, signal }) {
  const { sandbox = "", call } = query;
  const [state, proof, trouble] = [h("div.line.wrap"), h("p.muted", { id: "proof" }), h("div")];
  fill(root, h("div.title", {}, heading("Sandbox ", h("code", {}, sandbox)), state));

  const story = new Story(sandbox, signal);
  let [next, loaded, forged, more] = [Number(query.from) || 0, 0, 0, false];
  /** @param {Record<string, string | number>} start */
  async function load(start = { from: next }) {
    const page = await request("console/timeline", { query: { ...start, sandbox }, signal });
    for (const record of page.records) {
      story.add(record);
      [next, loaded, forged] = [record.seq + 1, loaded + 1, forged + Number(record.forged ?? 0)];
    }
    if (!(more = page.more)) story.settle();
    return page;
  }
  const { first, records } = await load(query);
  while (more && loaded < maxRecords && (call ? !story.cards.has(call) && loaded < 1000 : !story.element.hasChildNodes())) await load();

  let queue = Promise.resolve();
  /** Loads one page after another, never two at once. */
  const extend = () => (queue = queue.then(async () => {
    try {
      const grew = (await load()).records.length > 0;
      fill(trouble);
      showEnd();
      if (grew) await checkChain(signal);
    } catch (error) {
      fill(trouble, problem(error));
    }
  }));
  const earlier = records.length > 0 && records[0].seq > first.seq;
  const later = h("button", { id: "later", click: () => (loaded < maxRecords ? extend() : (location.hash = link("sandbox", { sandbox, from: next }))) }, "Show later records");
  const [end, following] = [h("div.buttons", {}, later, h("a.button", { href: link("sandbox", { sandbox, before: "end" }) }, "Go to the end")), h("p.muted")];
  function showEnd() {
    end.hidden = !more && loaded < maxRecords;
    fill(following, end.hidden && !story.closed && "The log has no end for this sandbox yet. New records show here as they come.");
  }
  showEnd();
  root.append(h("div.stack.loose", {},
    h("section.panel.padded.stack", { "aria-label": "Policy" }, policy(first), proof),
    earlier && h("div.buttons.indent", {},
      h("a.button", { id: "earlier", href: link("sandbox", { sandbox, before: records[0].seq }) }, "Show earlier records"),
      h("a.button", { href: link("sandbox", { sandbox }) }, "Go to the start")),
    story.element, trouble, h("div.indent", {}, end, following)));
  const card = (query.before === "end" ? [...story.cards.values()].at(-1) : story.cards.get(call))?.element;
  card?.focus({ preventScroll: true });
  if (card && card.getBoundingClientRect().top > innerHeight / 2) card.scrollIntoView();

  // Only an answer that is asked for from here on covers the records above.
  const check = checkChain(signal);
  /** @param {import("./chain.js").Chain} chain */
  const showProof = (chain) => {
    const { tone, label, detail } = verdict(forged || first.forged ? { ...chain, state: "broken" } : chain);
    fill(proof, h("span.badge." + tone, {}, label), " ", detail, !forged && !first.forged && " Each record shown here matches its signature.");
  };
  showProof(await check);
  onChain(signal, showProof);

  const [usage, kill] = [h("div.line.wrap"), killButton(sandbox, () => extend().then(showUsage))];
  /** Returns whether the sandbox may still live. */
  async function showUsage() {
    const answer = session.log_only ? { sandboxes: [] } : await request("console/live", { query: { sandbox }, signal }).catch(() => null);
    if (!answer) return true;
    const [alive] = answer.sandboxes;
    fill(usage, alive && [alive.state === "paused" ? badge("paused", "info") : badge("live", "good"), meters(alive.usage, true)]);
    if (!alive) fill(state, story.closed && badge("closed"));
    else if (!state.contains(kill)) fill(state, usage, kill);
    return Boolean(alive);
  }
  let alive = await showUsage();
  poll(signal, () => 2000, async () => {
    const open = end.hidden && !story.closed;
    if (open) await extend();
    if (open || alive) alive = await showUsage();
  });
}

/** @param {Entry} first the sandbox's oldest record */
function policy(first) {
  if (first.forged) return problem(`record ${first.seq}, this sandbox's first, does not match its signature`);
  if (first.kind !== "opened") return h("p.muted", {}, "The log does not hold this sandbox's start. It may have been pruned.");
  const { isolation = {}, limits, mounts, hide, network = {}, env_names: env, ...rest } = first.body;
  const lines = (/** @type {any[]} */ list, /** @type {(item: any) => any} */ show) => Array.isArray(list) && list.map((item) => h("div", {}, show(item)));
  return facts([
    ["Opened (UTC)", moment(first.time)],
    ["Tenant", first.tenant],
    ["Back end", [isolation.backend, isolation.level && isolation.level + " isolation"].filter(Boolean).join(", ")],
    ["Image", isolation.image],
    ["Limits", limits && `${size(limits.memory_bytes)} memory, ${size(limits.disk_bytes)} disk, ${limits.cpus} CPU, ${limits.pids} pids, ${duration(limits.timeout_ns / 1e6)}`],
    ["Allowed hosts", network.allow_hosts?.join(", ") || "none"],
    ["Added hosts", network.add_hosts?.join(", ")],
    ["Secrets", network.secrets?.join(", ")],
    ["Mounts", lines(mounts, (m) => `${m.host} at ${m.guest}, ${m.writable ? "writable" : "read-only"}`)],
    ["Hidden", mounts?.length > 0 && hide?.join(", ")],
    ["Environment", env?.join(", ")],
    ["Weakened", lines(isolation.weakened, (w) => [badge(w.guard, "warn"), ` held by ${w.held_by}: ${w.detail}`])],
    ...Object.entries(rest).map(([name, value]) => /** @type {[string, any]} */ ([name, !isEmpty(value) && anything(value === true ? "yes" : value)])),
  ]);
}
