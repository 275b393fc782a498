// The parts of a result, for timelines and for the box that tries code.

import { badge, block, folded, h } from "./dom.js";
import { count, duration, size, status } from "./format.js";
import { framed } from "./framed.js";

/** @import {Child} from "./dom.js" */

const shownDisplays = 8;
const largeMarkup = 500_000;

/** One line of a call: a label, and what it holds. @param {Child} label @param {Child[]} children */
export const part = (label, ...children) => h("div.part", {}, h("div.label", {}, label), h("div.stack", {}, children));

/** @param {any} c */
export const connection = (c) => h("div.line.wrap", {},
  c.allowed ? badge("allowed", "good") : badge("denied", "bad"),
  h("code", {}, c.host, c.port !== null && ":" + c.port),
  h("span.muted", {}, c.port === null && "name look-up; ", c.reason));

/** @param {any} file @returns {Child} */
export const change = (file) => [
  badge(file.change, file.change === "created" ? "good" : file.change === "deleted" ? "bad" : "info"),
  h("code", { title: file.sha256 && "sha256 " + file.sha256 }, file.path),
  h("span.muted", {}, file.link ? "a link to " + file.link : file.change !== "deleted" && size(file.size)),
  file.flag && badge("flagged " + file.flag, "warn"),
  file.not_kept && h("span.muted", {}, "contents not kept: ", file.not_kept),
];

/** Draws an SVG as pixels, which unlike its source cannot be opened as a page. @param {string} source */
function drawn(source) {
  const canvas = h("canvas.plot", { role: "img", "aria-label": "A drawing that the code displayed" });
  const image = new Image();
  image.onload = () => {
    const scale = Math.min(2, 2400 / Math.max(image.width, image.height, 1));
    [canvas.width, canvas.height] = [image.width * scale, image.height * scale];
    canvas.style.width = canvas.width / 2 + "px";
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  };
  image.onerror = () => canvas.replaceWith(block("text", source));
  image.src = "data:image/svg+xml," + encodeURIComponent(source.toWellFormed());
  return canvas;
}

/** @param {{data: Record<string, unknown>}} display */
function displayed({ data }) {
  const text = (/** @type {string} */ type) => (typeof data[type] === "string" ? data[type] : "");
  const source = (/** @type {string} */ type) => block("text", text(type) || JSON.stringify(data[type], null, 2));
  const types = Object.keys(data);
  const raster = ["image/png", "image/jpeg", "image/gif", "image/webp"].find(text);
  const [html, svg] = [text("text/html"), text("image/svg+xml")];
  const others = () => folded(h("span.muted", {}, "As text: ", types.filter((type) => type !== raster).join(", ").slice(0, 200)), () => types.filter((type) => type !== raster).map((type) => [h("div.muted", {}, type), source(type)]));
  if (raster) {
    const image = h("img.plot", { alt: text("text/plain").slice(0, 200) || "A picture that the code displayed", loading: "lazy" });
    image.onerror = () => image.replaceWith(h("span.muted", {}, `This is not a valid ${raster}.`), source(raster));
    image.src = `data:${raster};base64,${text(raster)}`;
    return part("picture", image, types.some((type) => type !== raster && type !== "text/plain") && others());
  }
  if (html || svg) {
    const build = () => {
      try {
        return html ? framed(html) : drawn(svg);
      } catch { // markup can be made to trip up its own reading
        return block("text", html || svg);
      }
    };
    const length = (html || svg).length;
    return part(html ? "HTML" : "picture", length > largeMarkup ? folded(`Show ${size(length)} of markup`, build) : build(), others());
  }
  return part("value", types.includes("text/plain") && source("text/plain"), types.some((type) => type !== "text/plain") && others());
}

/** @param {any[]} results @returns {Child} */
export function displays(results) {
  const rest = results.slice(shownDisplays);
  return [
    results.slice(0, shownDisplays).map(displayed),
    rest.length > 0 && part("", folded(`Show ${count(rest.length, "more display")}`, () => rest.map(displayed))),
  ];
}

/** @param {string} text @param {number} length */
const start = (text, length) => (text.length > length ? text.slice(0, length) + "…" : text);

export const shownFiles = 50;

/** Flagged changes come first, then deletions, edits and new files. @param {any} file */
export const urgency = (file) => (file.flag && file.flag !== "outward_link" ? -1 : ["deleted", "modified", "created"].indexOf(file.change));

/** @param {any} counts */
const tally = (counts) => ["deleted", "modified", "created"].filter((kind) => counts[kind] > 0).map((kind) => counts[kind] + " " + kind).join(", ");

/** A result's changed files with their true counts, those that matter most first. @param {any} result @returns {Child} */
export function changes({ files, file_summary: all }) {
  const sorted = files.toSorted((/** @type {any} */ a, /** @type {any} */ b) => urgency(a) - urgency(b));
  const line = (/** @type {any} */ file) => h("div.line.wrap", {}, change(file));
  const rest = sorted.slice(shownFiles);
  return [
    all && rest.length > 0 && h("div", {}, "In all: ", tally(all)),
    all?.incomplete && h("div.line.wrap", {}, badge("incomplete", "warn"), "some folders were too deep, too full or unreadable"),
    sorted.slice(0, shownFiles).map(line),
    rest.length > 0 && folded(`Show ${count(rest.length, "more file")}`, () => rest.map(line)),
    all?.unlisted?.map((/** @type {any} */ counts) => h("div.muted", {}, "Not listed here: ", tally(counts), " in ", h("code", {}, counts.folder))),
  ];
}

/** The parts that only a result holds. @param {any} result @returns {Child} */
export function outcome(result) {
  const { error, results, limits_hit: limits } = result;
  return [
    displays(results),
    error && part("error", h("code.exception", {}, start(error.name, 200), error.value && ": " + start(error.value, 500)), folded(h("span.muted", {}, "Traceback"), () => block("stderr", error.traceback.includes(error.value) ? error.traceback : error.value + "\n\n" + error.traceback))),
    limits.length > 0 && part("limit hit", h("div.line.wrap", {}, limits.map((/** @type {string} */ limit) => badge(limit.replace("_", " "), "warn")))),
    (result.state_lost || result.sandbox_lost) && part("lost", result.sandbox_lost ? "The sandbox ended." : "The interpreter's variables are gone."),
    result.hint && part("hint", result.hint),
  ];
}

/** How a call ended, in a line. @param {any} result @returns {Child} */
export function summary(result) {
  const { wall_ms: wall, cpu_ms: cpu, peak_memory_bytes: memory } = result.usage;
  const figures = [result.signal, "exit " + result.exit_code, duration(wall), cpu !== null && duration(cpu) + " CPU", memory !== null && size(memory)];
  return [h("span.muted", {}, figures.filter(Boolean).join(" · ")), status(result.status)];
}
