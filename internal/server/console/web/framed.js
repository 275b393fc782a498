// An HTML result is held three times over: its frame runs no script and has no
// origin, the page's policy lets it load nothing, and it is cut down to markup
// that names no address. The last is for what a browser does outside any policy,
// such as connecting early to the host of a link.

import { h } from "./dom.js";

const words = (/** @type {string} */ text) => new Set(text.split(" "));
const kept = words("abbr article aside b blockquote br caption center cite code col colgroup dd del details div dl dt em figcaption figure " +
  "footer h1 h2 h3 h4 h5 h6 header hr i img ins kbd label li main mark meter ol p pre progress q s samp section small span strong sub summary sup " +
  "table tbody td tfoot th thead time tr u ul var");
const dropped = words("script style noscript template title iframe object textarea select svg");
const keptAttributes = words("align alt class colspan height id max min open rowspan scope span start title valign value width");
const picture = /^data:image\/(png|jpeg|gif|webp);base64,[\w+/=\s]*$/;

const baseStyle = `
body { margin: 8px 12px; color: #201d1a; background: #fff; font: 13px/18px system-ui, sans-serif }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 4px 12px; border-bottom: 1px solid #e4e0d8; text-align: right }
img { max-width: 100% }`;

const nonce = /** @type {HTMLElement} */ (document.querySelector("link[nonce]")).nonce;
// No other code can turn a text into markup: the page's policy allows one such converter, and this is it.
const trusted = /** @type {any} */ (globalThis).trustedTypes?.createPolicy("framed", { createHTML: (/** @type {string} */ html) => html }) ?? { createHTML: String };

/** @param {string} html @returns {HTMLElement} */
export function framed(html) {
  const parsed = new DOMParser().parseFromString(trusted.createHTML(html), "text/html"); // a document that loads and runs nothing
  const clean = document.implementation.createHTMLDocument();
  /** @type {string[]} */
  const rules = [];

  /** @param {Node} from @param {Element} to */
  function copy(from, to) {
    for (const node of from.childNodes) {
      if (node instanceof Text) to.append(node.data);
      if (!(node instanceof Element) || dropped.has(node.localName)) continue;
      if (!(node instanceof HTMLElement) || !kept.has(node.localName)) {
        copy(node, to);
        continue;
      }
      const element = to.appendChild(clean.createElement(node.localName));
      for (const { name, value } of node.attributes) {
        if (keptAttributes.has(name) || (name === "src" && picture.test(value))) element.setAttribute(name, value);
        if (name === "style") { // the policy admits no such attribute
          element.setAttribute("data-style", String(rules.length));
          rules.push(`[data-style="${rules.length}"]:not(#_#_) { ${value} }`);
        }
      }
      copy(node, element);
    }
  }
  const { body } = clean;
  copy(parsed.body, body);

  const sheets = [baseStyle, ...[...parsed.querySelectorAll("style")].map((style) => style.textContent), rules.join("\n")];
  const frame = h("iframe", { sandbox: "", title: "HTML result", referrerpolicy: "no-referrer" });
  frame.srcdoc = trusted.createHTML("<!doctype html>" + sheets.map((css) => `<style nonce="${nonce}">${css.replaceAll("<", "\\3c ")}</style>`).join("") + body.outerHTML);
  // Nothing outside the frame can measure it.
  const lines = body.querySelectorAll("tr, p, li, br").length + 2 * body.querySelectorAll("h1, h2, h3").length + 8 * body.querySelectorAll("img[src], pre").length;
  const holder = h("div.framed", {}, frame);
  holder.style.height = Math.min(Math.max(27 * lines + 24, 72), 420) + "px";
  return holder;
}
