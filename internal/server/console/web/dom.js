// Every text reaches the page through this file, as a text node. Only framed.js parses markup.

/** An array holds more of the same. @typedef {Node | string | number | false | null | undefined | any[]} Child */

const acting = /(?![\n\t])[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

/** Spells out control characters and direction overrides, as the CLI does. @param {string} text */
export function escaped(text) {
  return text.replace(acting, (c) => {
    const code = c.charCodeAt(0);
    return c === "\r" ? "\\r" : code < 0x80 ? "\\x" + code.toString(16).padStart(2, "0") : "\\u" + code.toString(16).padStart(4, "0");
  });
}

/** @param {Child[]} children @returns {(Node | string)[]} */
function nodes(children) {
  return children.flatMap((c) => (Array.isArray(c) ? nodes(c) : c instanceof Node ? [c] : c || c === 0 ? [escaped(String(c))] : []));
}

/**
 * Makes an element, such as "span.badge.good". A function among its attributes is a listener.
 * @param {string} name @param {Record<string, unknown>} attributes @param {Child[]} children @returns {any}
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, /** @type {EventListener} */ (value));
    else if (value === true) element.setAttribute(key, "");
    else if (value !== false && value != null) element.setAttribute(key, escaped(String(value)));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** Replaces an element's children. @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const node of nodes(children)) element.append(node);
}

/** @param {Child} text @param {"" | "good" | "warn" | "bad" | "info"} tone */
export const badge = (text, tone = "") => h("span.badge." + tone, {}, text);

/** Shows what a message has between backticks as code. @param {string} message @returns {Child} */
export const words = (message) => message.split("`").map((text, n) => (n % 2 ? h("code", {}, text) : text));

/** @param {unknown} error */
export const problem = (error) => h("p.notice.bad", { role: "alert" }, words(sentence(error instanceof Error ? error.message : String(error))));

/** Stands where there is nothing to show, and says why. @param {Child[]} why */
export const empty = (...why) => h("p.panel.empty", {}, why);

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");

/** @param {string} title @param {Child[]} rest */
export const heading = (title, ...rest) => h("h1", { tabindex: -1 }, title, rest);

/** @param {string} label @param {Element} control */
export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

/**
 * A choice that is not among the options, as an address may have, is added to them.
 * @param {string} name @param {string[][]} options values and their labels @param {string} chosen @param {(value: string) => string} label of that choice
 * @returns {HTMLSelectElement}
 */
export function select(name, options, chosen = "", label = (value) => value) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, label(chosen)]];
  return h("select", { name }, all.map(([value, text]) => h("option", { value, selected: value === chosen }, text ?? value)));
}

/** @param {Child[]} columns @param {Element} body */
export const table = (columns, body) =>
  h("div.panel.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, columns.map((name) => name && h("th", { scope: "col" }, name)))), body));

/** Lists those names that have a value. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h("dl.facts", {}, pairs.map(([name, value]) => nodes([value]).length > 0 && h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** Builds its contents when it is first open. @param {Child} summary @param {() => Child | Promise<Child>} build */
export function folded(summary, build, open = false) {
  const body = h("div");
  const details = h("details", {}, h("summary", {}, summary), body);
  const show = async () => {
    try {
      fill(body, await build());
    } catch (error) {
      fill(body, problem(error));
    }
  };
  details.addEventListener("toggle", show, { once: true });
  details.open = open;
  return details;
}

/** How many characters of a block are laid out at a time. */
const portion = 40_000;

/** Text that may grow, and of which only so much is laid out unasked. */
export class Block {
  #waiting = "";
  #room = portion;

  /** @param {string} kind a class @param {(text: string) => Child} mark */
  constructor(kind, mark = (text) => text) {
    this.mark = mark;
    this.pre = h("pre");
    this.more = h("button.quiet", { hidden: true, click: () => this.add("", 10 * portion) });
    this.element = h("div.block." + kind, {}, this.pre, this.more);
  }

  /** @param {string} text */
  add(text, room = 0) {
    this.#waiting += text;
    this.#room += room;
    const shown = this.#waiting.slice(0, this.#room);
    this.#waiting = this.#waiting.slice(shown.length);
    this.#room -= shown.length;
    for (const node of nodes([this.mark(shown)])) this.pre.append(node);
    if (portion - this.#room > 1000 || this.pre.textContent.split("\n", 20).length === 20) this.pre.tabIndex = 0; // it may scroll
    this.more.hidden = !this.#waiting;
    fill(this.more, `Show more (${this.#waiting.length.toLocaleString("en")} characters left)`);
    return this;
  }
}

/** @param {string} kind @param {unknown} text @returns {HTMLElement} */
export const block = (kind, text) => new Block(kind).add(String(text)).element;
