import { Refusal, link, poll, request } from "./api.js";
import { checkChain, onChain, verdict } from "./chain.js";
import { watchChanges } from "./changes.js";
import { badge, empty, facts, fill, folded, h, heading, problem, words } from "./dom.js";
import { count, moment, size, timeLimit } from "./format.js";
import { killButton, meters } from "./live.js";
import { Story, anything, ending, isEmpty, process } from "./story.js";

/** @import {Visit} from "./api.js" */
/** @import {Entry} from "./story.js" */

/** How many records a page holds before the rest go on another. */
const maxRecords = 25_000;

/** @param {HTMLElement} root @param {Visit} visit */
export async function timeline(root, { query, session, signal }) {
  const { sandbox = "", call } = query;
  const [state, proof, trouble] = [h("div.line.wrap"), h("p.muted", { id: "proof" }), h("div")];
  fill(root, h("div.title", {}, heading("Sandbox ", h("code", {}, sandbox)), state));

  const [usage, kill] = [h("div.line.wrap"), killButton(sandbox, () => extend().then(showState))];
  const hostChanges = h("div.stack.loose");
  const refreshChanges = session.log_only ? watchChanges(hostChanges, sandbox, signal) : async () => {};
  const story = new Story(sandbox, signal);
  let [next, loaded, forged] = [Number(query.from) || 0, 0, 0];
  /** @type {{first?: Entry, more?: boolean, end?: Entry, owner?: string}} the latest page */
  let log = {};
  const killed = () => !log.end && log.owner === "gone";
  const over = () => Boolean(log.end) || killed();

  /** @param {Record<string, string | number>} start */
  async function load(start = { from: next }) {
    const page = (log = await request("console/timeline", { query: { ...start, sandbox }, signal }));
    story.owner = page.first.body?.owner;
    for (const record of page.records) {
      story.add(record);
      [next, loaded, forged] = [record.seq + 1, loaded + 1, forged + Number(record.forged ?? 0)];
    }
    if (!page.more) story.settle(killed() ? "Sable was killed" : !over() && page.owner ? "still running" : "");
    return page;
  }

  /** Returns whether the sandbox may still live. */
  async function showState() {
    const answer = session.log_only ? { sandboxes: [] } : await request("console/live", { query: { sandbox }, signal }).catch(() => null);
    if (!answer) return true;
    const [alive] = answer.sandboxes;
    fill(usage, alive && [alive.state === "paused" ? badge("paused", "info") : badge("live", "good"), meters(alive.usage)]);
    if (!alive) fill(state, killed() ? badge("killed", "bad") : log.end ? (log.end.body?.error ? badge("lost", "bad") : badge("closed")) : log.owner && badge("open", "good"));
    else if (!state.contains(kill)) fill(state, usage, kill);
    return Boolean(alive);
  }

  let queue = Promise.resolve();
  /** Loads one page after another, never two at once. */
  const extend = () => (queue = queue.then(async () => {
    if (!log.first) return;
    try {
      const [was, { records }] = [over(), await load()];
      fill(trouble);
      showEnd();
      if (was !== over() || records.some((/** @type {Entry} */ r) => ["result", "review"].includes(r.kind))) refreshChanges();
      if (records.length > 0) await checkChain(signal);
    } catch (error) {
      fill(trouble, problem(error));
    }
  }));

  const start = await load(query).catch((error) => {
    if (!(error instanceof Refusal && error.status === 404)) throw error;
    root.append(h("div.stack.loose", {},
      session.recording ? problem(error) : empty(words("This server runs with `--no-audit`, so its sandboxes have no timeline.")), hostChanges));
  });
  if (!start) {
    let alive = (await Promise.all([showState(), refreshChanges()]))[0];
    return void poll(signal, () => 2000, async () => alive && (alive = await showState()));
  }
  const { first, records } = start;
  const short = () => next <= Number(query.to) || (call ? !story.cards.has(call) && loaded < 1000 : !story.element.hasChildNodes());
  while (log.more && loaded < maxRecords && short()) await load();

  const earlier = records.length > 0 && records[0].seq > first.seq;
  async function showLater() {
    if (loaded >= maxRecords) return void (location.hash = link("sandbox", { sandbox, from: next }));
    await extend();
    if (!signal.aborted) history.replaceState(history.state, "", link("sandbox", { ...query, to: next - 1 }));
  }
  const later = h("button", { id: "later", click: showLater }, "Show later records");
  const [end, following] = [h("div.buttons", {}, later, h("a.button", { href: link("sandbox", { sandbox, before: "end" }) }, "Go to the end")), h("p.muted")];
  const ended = h("p", { id: "ended" });
  function showEnd() {
    end.hidden = !log.more && loaded < maxRecords;
    const death = killed() && `The program that had this sandbox (${process(first.body.owner)}) was killed, or its machine stopped, before it could record the end.`;
    const { end: last } = log;
    ended.className = death || last?.body?.error || last?.forged ? "notice bad" : "";
    fill(ended, death || (last && (last.forged ? "The record of its end does not match its signature." : ending(last.body ?? {}, story.owner, ` at ${moment(last.time)} UTC`) + ".")));
    fill(following, end.hidden && (death ? "The log ends here, where Sable was killed. The last moments of output may be missing."
      : !over() && (log.owner ? "The sandbox is still open." : "The log has no end for this sandbox: it is still open, or its program was killed.") + " New records show here as they come."));
  }
  showEnd();
  // The changes come before anything is scrolled to, unless a large folder or a running apply delays them.
  await Promise.race([refreshChanges(), new Promise((resolve) => setTimeout(resolve, 1000))]);
  root.append(h("div.stack.loose", {},
    h("section.panel.padded.stack", { "aria-label": "Policy" }, policy(first), ended, proof),
    hostChanges,
    earlier && h("div.buttons.indent", {},
      h("a.button", { id: "earlier", href: link("sandbox", { sandbox, before: records[0].seq }) }, "Show earlier records"),
      h("a.button", { href: link("sandbox", { sandbox }) }, "Go to the start")),
    call && !story.cards.has(call) && h("p.notice.warn", {}, "This sandbox's records do not have the call that the address names. It may have been pruned."),
    story.element, trouble, h("div.indent", {}, end, following)));
  const cards = [...story.cards.values()].map(({ element }) => element);
  const card = query.before === "end" ? cards.at(-1) : story.cards.get(call)?.element;
  card?.focus({ preventScroll: true });
  // The only call of a sandbox is not scrolled to, since all above it is about that call too.
  if (card && (cards.length > 1 || earlier) && card.getBoundingClientRect().top > innerHeight / 2) card.scrollIntoView();

  // Only an answer that is asked for from here on covers the records above.
  const check = checkChain(signal);
  /** @param {import("./chain.js").Chain} chain */
  const showProof = (chain) => {
    const { tone, label, detail } = verdict(forged || first.forged ? { ...chain, state: "broken" } : chain);
    fill(proof, h("span.badge." + tone, {}, label), " ", detail, !forged && !first.forged && " Each record shown here matches its signature.");
  };
  showProof(await check);
  onChain(signal, showProof);

  let alive = await showState();
  addEventListener("focus", () => end.hidden && extend(), { signal }); // a review comes after the end
  poll(signal, () => 2000, async () => {
    const open = end.hidden && !over();
    if (open) await extend();
    if (open || alive) alive = await showState();
  });
}

/** @param {Entry} first the sandbox's oldest record */
function policy(first) {
  if (first.forged) return problem(`record ${first.seq}, this sandbox's first, does not match its signature`);
  if (first.kind !== "opened") return h("p.muted", {}, "The log does not hold this sandbox's start. It may have been pruned.");
  const { isolation = {}, limits, mounts, hide, network = {}, env_names: env, owner, review, ...rest } = first.body;
  const lines = (/** @type {any[]} */ list, /** @type {(item: any) => any} */ show) => Array.isArray(list) && list.map((item) => h("div", {}, show(item)));
  return facts([
    ["Opened (UTC)", moment(first.time)],
    ["Tenant", first.tenant],
    ["Back end", [isolation.backend, isolation.level && isolation.level + " isolation"].filter(Boolean).join(", ")],
    ["Image", isolation.image],
    ["Limits", limits && `${size(limits.memory_bytes)} memory, ${size(limits.disk_bytes)} disk, ${limits.cpus} CPU, ${limits.pids} pids, ${timeLimit(limits.timeout_ns)}`],
    ["Allowed hosts", network.allow_hosts?.join(", ") || "none"],
    ["May be allowed", network.max_hosts?.join(", ")],
    ["Added hosts", network.add_hosts?.join(", ")],
    ["Secrets", network.secrets?.join(", ")],
    ["Mounts", lines(mounts, (m) => `${m.host} at ${m.guest}, ${m.writable ? "writable" : "read-only"}`)],
    ["Review", review && "changes to the workspace wait for it"],
    ["Hidden", mounts?.length > 0 && hide?.length > 0 && folded(count(hide.length, "pattern"), () => hide.join(", "))],
    ["Environment", env?.join(", ")],
    ["Weakened", lines(isolation.weakened, (w) => [badge(w.guard, "warn"), ` held by ${w.held_by}: ${w.detail}`])],
    ...Object.entries(rest).map(([name, value]) => /** @type {[string, any]} */ ([name.replaceAll("_", " "), !isEmpty(value) && anything(value === true ? "yes" : value)])),
  ]);
}
