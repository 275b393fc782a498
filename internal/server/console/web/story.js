// Lays out a sandbox's records, with those of each call together.

import { request } from "./api.js";
import { Block, badge, block, facts, fill, folded, h } from "./dom.js";
import { bytes, clock, count, decoder, duration, moment, quoted, size, status } from "./format.js";
import { change, changes, connection, displays, outcome, part, shownFiles, summary, urgency } from "./result.js";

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

  /** @param {string} id */
  constructor(id) {
    this.title = h("strong", {}, "A call that began earlier");
    this.end = h("span.line.end");
    this.body = h("div.parts");
    this.element = h("section.panel.card", { tabindex: -1, "data-step": true, "aria-label": id ? "Call " + id : "Output outside any call" },
      h("header", {}, this.title, h("code.muted", {}, id), this.end), this.body);
  }
}

export class Story {
  element = h("ol.timeline");
  closed = false;
  /** @type {Map<string, Card>} */
  cards = new Map();
  /** @type {Map<string, number>} content records that wait for the record of their change */
  #sides = new Map();
  #day = "";
  #opened = 0;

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

  /** Marks the calls that have no result, once the last record is in. */
  settle() {
    for (const [id, card] of this.cards) if (id && !card.end.hasChildNodes()) fill(card.end, status("unfinished"));
  }

  /** @param {Entry} r */
  #known(r) {
    const { body } = r;
    switch (r.kind) {
      case "opened":
      case "paused":
      case "resumed":
        return this.#item(r, h("div.event", {}, "Sandbox " + r.kind));
      case "closed":
        this.closed = true;
        return this.#item(r, h("div.event", {}, ending(body)), body.error ? "bad" : "");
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
      if (!id) fill(card.title, "Output outside any call");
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
    const { language, kind, terminal, argv, file, interpreter, dir, env_names: env, timeout_ns: timeout, cpu_time_ns: cpu } = r.body;
    [card.terminal, card.begun] = [terminal, true];
    fill(card.title, [language, kind, terminal && "on a terminal"].filter(Boolean).join(" "));
    card.title.title = [timeout && "timeout " + duration(timeout / 1e6), cpu && "CPU time " + duration(cpu / 1e6)].filter(Boolean).join(", ");
    if (r.data_base64) this.#put(r, "code", block("code", decoder().decode(bytes(r.data_base64))));
    if (argv) this.#put(r, language ? "arguments" : "command", block("code", quoted(argv)));
    const notes = [file && "from " + file, interpreter && "interpreter " + interpreter, dir && "in " + dir, env && "with " + env.join(", ")].filter(Boolean);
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
    card.body.append(...h("div", {}, displays(r.body.results), cuts(r.body.streams)).childNodes);
    this.cards.delete("");
  }

  /** @param {Entry} r */
  #files(r) {
    /** @type {any[]} */
    const files = r.body.files;
    const order = [...files.keys()].sort((a, b) => urgency(files[a]) - urgency(files[b]));
    const lines = order.map((n) => this.#diffable(r, files[n], n, () => change(files[n])));
    const rest = lines.slice(shownFiles);
    this.#put(r, "files",
      r.body.error && h("div.line.wrap", {}, badge("incomplete", "warn"), r.body.error),
      lines.slice(0, shownFiles).map((build) => build()),
      rest.length > 0 && folded(`Show ${count(rest.length, "more file")}`, () => rest.map((build) => build())));
  }

  /** @param {Entry} r */
  #transfer(r) {
    const t = r.body;
    const line = () => [
      h("code", { title: t.sha256 && "sha256 " + t.sha256 }, t.op === "dial" ? "port " + t.port : t.path, t.to && " to " + t.to),
      h("span.muted", {}, t.sha256 && size(t.size ?? 0), t.not_kept && ", contents not kept: " + t.not_kept),
      t.error && [badge("failed", "bad"), t.error],
    ];
    this.#put(r, t.op, this.#diffable(r, t, 0, line)());
  }

  /** Claims a change's contents, and returns what builds its line. @param {Entry} r @param {any} file @param {number} n @param {() => Child} line */
  #diffable(r, file, n, line) {
    const [before, after] = ["before", "after"].map((side) => {
      const key = sideOf(r, file, side);
      const seq = this.#sides.get(key);
      this.#sides.delete(key);
      return seq;
    });
    const load = async () => diff(await request("console/diff", { query: { sandbox: this.sandbox, record: r.seq, file: n, before, after }, signal: this.signal }));
    return () => (before || after ? folded(h("span.line.wrap", {}, line()), load, r.kind === "files" && n < openDiffs && this.#opened++ < pageDiffs) : h("div.line.wrap", {}, line()));
  }
}

/** @param {Record<string, {kept: number, bytes: number, sha256: string}> | undefined} streams @returns {Child} */
const cuts = (streams) => Object.entries(streams ?? {}).filter(([, sum]) => sum.kept < sum.bytes).map(([name, sum]) =>
  part("cut", h("span.muted", { title: "sha256 of all: " + sum.sha256 }, `The log kept ${size(sum.kept)} of ${size(sum.bytes)} of ${name}.`)));

/** @param {{reason?: string, detail?: string, key?: string, key_tenant?: string, error?: string}} closed @returns {Child} */
const ending = ({ reason, detail, key, key_tenant: tenant, error }) => [
  error ? "Sandbox lost: " + error : "Sandbox closed",
  !error && reason !== "closed" && detail && ": " + detail,
  key && ` (key ${key}, of ${tenant})`,
];

/** @param {Entry} r @param {any} file @param {string} side */
const sideOf = (r, file, side) => JSON.stringify([r.call, file.path, file.path_base64, side]);

/** @param {{notes?: string[], hunks?: string, whole?: string}} answer @returns {Child} */
function diff({ notes, hunks, whole }) {
  const tones = new Map([["+", "added"], ["-", "removed"], ["@", "muted"]]);
  const mark = (/** @type {string} */ text) => text.split(/(?<=\n)/).map((line) => h("span." + (tones.get(line[0]) ?? ""), {}, line));
  return [
    notes?.map((note) => h("div.muted", {}, note)),
    hunks && new Block("diff", mark).add(hunks).element,
    whole && block("text", whole),
    !notes && !hunks && !whole && h("div.muted", {}, "no lines differ"),
  ];
}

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
