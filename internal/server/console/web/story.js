// Lays out a sandbox's records, with those of each call together.

import { request } from "./api.js";
import { Block, badge, block, facts, fill, folded, h, words } from "./dom.js";
import { bytes, clock, count, decoder, duration, moment, quoted, size, status, timeLimit } from "./format.js";
import { change, changes, connection, difference, displays, outcome, part, pictureType, shownFiles, summary, urgency } from "./result.js";

/** @import {Child} from "./dom.js" */
/** @typedef {{seq: number, time: string, kind: string, tenant: string, call?: string, status?: string, body: any, data_base64?: string, forged?: boolean}} Entry */

/** How many diffs are open unasked: of one change, and of a page. */
const [openDiffs, pageDiffs] = [3, 30];

/** A call, and where each of its streams has come to. */
class Card {
  /** @type {Map<string, {offset: number, text: TextDecoder}>} */
  streams = new Map();
  /** @type {{stream: string, block: Block, part: Element} | undefined} */
  open;
  terminal = false;
  /** Whether its first record is on this page. */
  begun = false;
  ended = false;

  /** @param {string} id */
  constructor(id) {
    this.title = h("strong", {}, "A call that began earlier");
    this.end = h("span.line.end");
    this.body = h("div.parts");
    this.element = h("section.panel.card", { tabindex: -1, "data-step": true, "aria-label": id ? "Call " + id : "Output between calls" },
      h("header", {}, this.title, h("code.muted", {}, id), this.end), this.body);
  }
}

export class Story {
  element = h("ol.timeline");
  /** @type {Map<string, Card>} */
  cards = new Map();
  /** @type {Map<string, number>} content records that wait for the record of their change */
  #sides = new Map();
  #day = "";
  #opened = 0;

  /** @type {{pid: number, uid: number} | undefined} the process that has the sandbox */
  owner;

  /** @param {string} sandbox @param {AbortSignal} signal */
  constructor(sandbox, signal) {
    this.sandbox = sandbox;
    this.signal = signal;
  }

  /** A record of a kind or a shape that is not known here is shown as it is. @param {Entry} r */
  add(r) {
    if (r.forged) {
      return this.#item(r, h("div.panel.padded.stack.forged", {},
        h("strong", {}, `Record ${r.seq} does not match its signature. It was edited or moved, and says:`), h("code", {}, r.kind), generic(r)), "bad");
    }
    try {
      this.#known(r);
    } catch {
      this.#put(r, r.kind, generic(r));
    }
  }

  /** Marks the calls that have no result, once the last record is in. @param {string} why */
  settle(why) {
    for (const [id, card] of this.cards) if (id && !card.ended) fill(card.end, h("span.muted", {}, why), status("unfinished"));
  }

  /** @param {Entry} r */
  #known(r) {
    const { body } = r;
    switch (r.kind) {
      case "opened":
      case "paused":
      case "resumed":
        return this.#item(r, h("div.event", {}, "Sandbox " + r.kind));
      case "rules":
        return this.#item(r, h("div.event", {}, `Allowed hosts are now: ${body.allow_hosts.join(", ") || "none"}`, body.key ? ` (by key ${body.key}, of ${body.key_tenant})` : ""));
      case "closed":
        return this.#item(r, h("div.event", {}, ending(body, this.owner)), body.error ? "bad" : "");
      case "call":
        return this.#call(r, this.#card(r));
      case "stream":
        return this.#stream(r, this.#card(r));
      case "earlier":
        return this.#earlier(r, this.#card(r));
      case "result":
        return this.#result(r, this.#card(r));
      case "signal":
        return this.#put(r, "signal", h("code", {}, body.signal));
      case "network":
        return this.#put(r, "network", connection(body));
      case "content":
        return this.#sides.set(sideOf(r, body, body.side), r.seq);
      case "files":
        return this.#files(r);
      case "commits":
        return this.#commits(r);
      case "review":
        return this.#review(r);
      case "transfer":
        return this.#transfer(r);
      default:
        return this.#put(r, r.kind, generic(r));
    }
  }

  /** @param {Entry} r @param {Child} content @returns {HTMLElement} */
  #item(r, content, tone = "") {
    const day = moment(r.time).slice(0, 10);
    if (this.#day && day !== this.#day) this.element.append(h("li.day", {}, day));
    this.#day = day;
    return this.element.appendChild(h("li." + tone, {}, clock(r.time), content));
  }

  /** @param {Entry} r */
  #card(r) {
    const id = r.call ?? "";
    let card = this.cards.get(id);
    if (!card) {
      this.cards.set(id, (card = new Card(id)));
      if (!id) fill(card.title, "Output between calls");
      this.#item(r, card.element, "call");
    }
    return card;
  }

  /** Adds a part to the record's call, or to the timeline if it has none. @param {Entry} r @param {string} label @param {Child[]} children */
  #put(r, label, ...children) {
    const made = part(h("span", { title: `Record ${r.seq}, ${r.time}` }, label), children);
    if (r.call || r.kind === "stream") this.#card(r).body.append(made);
    else this.#item(r, h("div.panel.parts", {}, made));
    return made;
  }

  /** @param {Entry} r @param {Card} card */
  #call(r, card) {
    const { language, kind, terminal, argv, file, interpreter, user, dir, env_names: env, timeout_ns: timeout, cpu_time_ns: cpu } = r.body;
    [card.terminal, card.begun] = [terminal, true];
    fill(card.title, [language, kind, terminal && "on a terminal"].filter(Boolean).join(" "));
    card.title.title = [timeout && "timeout: " + timeLimit(timeout), cpu && "CPU time " + duration(cpu / 1e6)].filter(Boolean).join(", ");
    if (r.data_base64) this.#put(r, "code", block("code", decoder().decode(bytes(r.data_base64))));
    if (argv) this.#put(r, language ? "arguments" : "command", block("code", quoted(argv)));
    const notes = [file && "from " + file, interpreter && "interpreter " + interpreter, user && "as " + user, dir && "in " + dir, env && "with " + env.join(", ")].filter(Boolean);
    if (notes.length > 0) this.#put(r, "", h("span.muted", {}, notes.join(" · ")));
  }

  /** @param {Entry} r @param {Card} card */
  #stream(r, card) {
    const { stream, offset } = r.body;
    const data = bytes(r.data_base64);
    let at = card.streams.get(stream);
    if (!at) card.streams.set(stream, (at = { offset: 0, text: decoder() }));
    if (offset > at.offset) this.#put(r, stream, h("span.muted", {}, `${size(offset - at.offset)} before this ${card.begun || at.offset ? "were not kept" : "are not on this page"}`));
    if (!card.open || card.open.stream !== stream || card.open.part !== card.body.lastChild) {
      const block = new Block(stream === "stderr" ? "stderr" : "text");
      card.open = { stream, block, part: this.#put(r, stream, block.element) };
    }
    const text = at.text.decode(data, { stream: true });
    card.open.block.add(card.terminal ? text.replaceAll("\r\n", "\n") : text);
    at.offset = offset + data.length;
  }

  /** @param {Entry} r @param {Card} card */
  #result(r, card) {
    const { result, error, streams } = r.body;
    card.ended = true;
    fill(card.end, result ? summary(result) : status(r.status ?? ""));
    // A long list comes in several records, so its deletions and its totals are repeated here.
    const files = result?.files.length > shownFiles && part("all files", changes(result));
    // The log has more of the output and of the files than a result repeats.
    const cut = result?.truncated.filter((/** @type {string} */ field) => ["error", "results"].includes(field)) ?? [];
    card.body.append(...h("div", {}, files, result && outcome(result), error && part("cause", error),
      cut.length > 0 && part("cut", h("span.muted", {}, cut.join(", "))), cuts(streams)).childNodes);
  }

  /** Ends a stretch of output outside any call. The next gets a card of its own. @param {Entry} r @param {Card} card */
  #earlier(r, card) {
    card.body.append(...h("div", {}, displays(r.body.results ?? []), cuts(r.body.streams)).childNodes);
    this.cards.delete("");
  }

  /** @param {Entry} r */
  #files(r) {
    /** @type {any[]} */
    const files = r.body.files;
    const order = [...files.keys()].sort((a, b) => urgency(files[a]) - urgency(files[b]));
    const unkept = files.some((file) => file.change !== "deleted" && !file.not_kept && !file.link && pictureType(file.path) && !this.#sides.has(sideOf(r, file, "after")));
    const line = (/** @type {number} */ n, open = false) => this.#diffable(r, files[n], n, () => change(files[n]), open);
    const lines = order.filter((n) => !isGits(files[n])).map((n, place) => line(n, place < openDiffs));
    const gits = order.filter((n) => isGits(files[n])).map((n) => line(n));
    const rest = lines.slice(shownFiles);
    this.#put(r, "files",
      r.body.error && h("div.line.wrap", {}, badge("incomplete", "warn"), r.body.error),
      lines.slice(0, shownFiles).map((build) => build()),
      rest.length > 0 && folded(`Show ${count(rest.length, "more file")}`, () => rest.map((build) => build())),
      gits.length > 0 && folded(h("span.muted", {}, count(gits.length, "file"), " of git's own"), () => h("div.stack", {}, gits.map((build) => build()))),
      unkept && h("span.muted", {}, words("The log has no copy of a saved picture unless the code runs with `--audit-files`.")));
  }

  /** @param {Entry} r */
  #commits(r) {
    const { checkout, commits, more } = r.body;
    this.#put(r, "commits",
      commits.map((/** @type {any} */ c) => h("div.line.wrap", {},
        h("code.commit", { title: c.id }, c.id.slice(0, 7)), h("span", {}, c.subject),
        h("span.muted", {}, [c.action !== "commit" && c.action, c.committer, checkout !== "/workspace" && "in " + checkout].filter(Boolean).join(" · ")))),
      more > 0 && h("span.muted", {}, `And ${count(more, "more commit")}.`));
  }

  /** @param {Entry} r */
  #review(r) {
    const { action, workspace, uid, files } = r.body;
    const line = (/** @type {any} */ file) => h("div.line.wrap", {}, change(file), file.refused && [badge("refused", "bad"), file.refused]);
    const [own, listed] = [files.filter(isGits).length, files.filter((/** @type {any} */ file) => !isGits(file))];
    const list = () => [listed.map(line), own > 0 && h("div.muted", {}, count(own, "entry", "entries") + " of git's own")];
    this.#put(r, "review",
      h("div", {}, uid >= 0 ? `The user with uid ${uid} ` : "A user ", reviews.get(action) ?? action, " ", h("code", {}, workspace)),
      action.endsWith("ing") ? folded(h("span.muted", {}, count(files.length, "change")), () => h("div.stack", {}, list())) : list());
  }

  /** @param {Entry} r */
  #transfer(r) {
    const t = r.body;
    const line = () => [
      h("code", { title: t.sha256 && "sha256 " + t.sha256 }, t.op === "dial" ? "port " + t.port : t.path, t.to && " to " + t.to),
      h("span.muted", {}, t.sha256 && size(t.size ?? 0), t.not_kept && ", contents not kept: " + t.not_kept),
      t.user && h("span.muted", {}, "as " + t.user),
      t.error && [badge("failed", "bad"), t.error],
    ];
    this.#put(r, t.op, this.#diffable(r, t, 0, line)());
  }

  /** Claims a change's contents, and returns what builds its line. @param {Entry} r @param {any} file @param {number} n @param {() => Child} line */
  #diffable(r, file, n, line, early = false) {
    const [before, after] = ["before", "after"].map((side) => {
      const key = sideOf(r, file, side);
      const seq = this.#sides.get(key);
      this.#sides.delete(key);
      return seq;
    });
    const load = async () => difference(await request("console/diff", { query: { sandbox: this.sandbox, record: r.seq, file: n, before, after }, signal: this.signal }), file.path);
    const open = () => (pictureType(file.path ?? "") || early) && this.#opened++ < pageDiffs;
    return () => (before || after ? folded(h("span.line.wrap", {}, line()), load, Boolean(open())) : h("div.line.wrap", {}, line()));
  }
}

/** @param {Record<string, {kept: number, bytes: number, sha256: string}> | undefined} streams @returns {Child} */
const cuts = (streams) => Object.entries(streams ?? {}).filter(([, sum]) => sum.kept < sum.bytes).map(([name, sum]) =>
  part("cut", h("span.muted", { title: "sha256 of all: " + sum.sha256 }, `The log kept ${size(sum.kept)} of ${size(sum.bytes)} of ${name}.`)));

/**
 * Why a sandbox ended, and at whose request.
 * @param {{reason?: string, detail?: string, key?: string, key_tenant?: string, error?: string}} closed
 * @param {{pid: number, uid: number}} [owner] the process that had it
 */
export function ending({ reason, detail, key, key_tenant: tenant, error }, owner, when = "") {
  if (error) return `Sandbox lost${when}: ${error}`;
  if (!reason) return `Sandbox closed${when}; the release that recorded this did not say why`;
  const why = (detail ?? reason).replace(/^the sandbox /, "it ");
  if (reason === "closed") return `Sandbox closed${when} by the program that opened it` + (owner ? ` (${process(owner)})` : "") + (why === "it was closed" ? "" : ": " + why);
  const who = `key ${key}, of tenant ${tenant}`;
  return `Sandbox closed${when}: ${why}` + (!key ? "" : ["idle", "lifetime"].includes(reason) ? `, as set by ${who}` : `, at the request of ${who}`);
}

/** @param {{pid: number, uid: number}} owner */
export const process = ({ pid, uid }) => `process ${pid}` + (uid >= 0 ? ` of uid ${uid}` : "");

/** Whether a change is one of git's own, and nothing sets it apart from those. @param {any} file */
const isGits = (file) => !file.flag && !file.refused && /(^|\/)\.git\//.test(file.path);

/** What each action of a review did, or was about to do, to a folder. */
const reviews = new Map([
  ["applying", "began to apply changes to"], ["applied", "applied changes to"], ["discarded", "discarded changes that were pending for"],
  ["undoing", "began an undo in"], ["undone", "undid changes in"], ["discarded_originals", "dropped the originals, so nothing can be undone in"],
]);

/** @param {Entry} r @param {any} file @param {string} side */
const sideOf = (r, file, side) => JSON.stringify([r.call, file.path, file.path_base64, side]);

/** @param {unknown} value */
export const isEmpty = (value) => !value || (typeof value === "object" && Object.values(value).every(isEmpty));

/** Any JSON value as text, with a line for each item that has parts of its own. @param {unknown} value @returns {Child} */
export function anything(value) {
  const plain = (/** @type {unknown} */ v) => typeof v !== "object" || v === null;
  const inLine = (/** @type {unknown} */ v) => (plain(v) ? String(v) : Array.isArray(v) && v.every(plain) ? v.join(", ") : JSON.stringify(v));
  const text = plain(value) || (Array.isArray(value) && value.every(plain)) ? inLine(value)
    : Object.entries(Object(value)).map(([name, v]) => (Array.isArray(value) ? "" : name + ": ") + inLine(v)).join("\n");
  return text.length < 100 && !text.includes("\n") ? text : block("text", text);
}

/** @param {Entry} r @returns {Child} */
function generic(r) {
  const { body, data_base64: data } = r;
  const fields = body && typeof body === "object" && !Array.isArray(body) ? Object.entries(body) : [["body", body]];
  return [
    h("div.generic", {}, facts(fields.map(([name, value]) => [name, anything(value)]))),
    data && folded(h("span.muted", {}, "Data"), () => block("text", decoder().decode(bytes(data)))),
  ];
}
