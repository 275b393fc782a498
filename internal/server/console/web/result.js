// The parts of a result, for timelines and for the box that tries code.

import { Block, badge, block, folded, h, words } from "./dom.js";
import { bytes, count, decoder, duration, size, status } from "./format.js";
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

/** What each flag of a change means for the host's folder. */
const flags = new Map([
  ["held", "your tools would run it unasked or its name is hidden, so it was held for `sable changes apply`"],
  ["git", "git would trust it, so it reaches a host folder only if it is applied by name"],
  ["private", "it stays in the sandbox"],
  ["protected", "it is never applied"],
  ["outward_link", "it may lead out of its folder"],
  ["conflict", "the host changed it too, and kept its own version"],
  ["not_copied", "it did not reach the host's folder"],
  ["inflated", "it is sparse or has several names, and is applied only by name"],
  ["unread", "it could not be read"],
]);

/** @param {any} file @returns {Child} */
export const change = (file, sized = true) => [
  badge(file.change, file.change === "created" ? "good" : file.change === "deleted" ? "bad" : "info"),
  h("code", { title: file.sha256 && "sha256 " + file.sha256 }, file.path, file.type === "directory" && "/"),
  h("span.muted", {}, file.link ? "a link to " + file.link : sized && file.change !== "deleted" && file.type !== "directory" && (file.sha256 || file.size > 0) && size(file.size)),
  file.flag && [badge(file.flag.replace("_", " "), "warn"), h("span.muted", {}, words(flags.get(file.flag) ?? ""))],
  file.not_kept && h("span.muted", {}, "contents not kept: ", file.not_kept),
];

/** The type of picture that a file's name promises, if any. @param {string} path */
export function pictureType(path) {
  const [, extension] = /\.(png|jpe?g|gif|webp|svg)$/.exec(path.toLowerCase()) ?? [];
  return extension && "image/" + extension.replace("jpg", "jpeg").replace("svg", "svg+xml");
}

/** A file that is a picture. @param {{type: string, data_base64: string}} file @param {string} label */
export function picture({ type, data_base64: data }, label) {
  return type === "image/svg+xml" ? drawn(decoder().decode(bytes(data))) : raster(type, data, label);
}

/** @param {string} type @param {string} base64 @param {string} label @param {() => Child} instead if it cannot be shown */
function raster(type, base64, label, instead = () => null) {
  const image = h("img.plot", { alt: label.slice(0, 200), loading: "lazy" });
  image.onerror = () => image.replaceWith(h("div", {}, h("div.muted", {}, `This is not a valid ${type}.`), instead()));
  image.src = `data:${type};base64,${base64}`;
  return image;
}

/** How a file's contents changed. @param {{notes?: string[], hunks?: string, whole?: string, before?: any, after?: any}} answer @param {string} path @returns {Child} */
export function difference({ notes, hunks, whole, before, after }, path) {
  const tones = new Map([["+", "added"], ["-", "removed"], ["@", "muted"]]);
  const mark = (/** @type {string} */ text) => text.split(/(?<=\n)/).map((line) => h("span." + (tones.get(line[0]) ?? ""), {}, line));
  const lines = () => [hunks && new Block("diff", mark).add(hunks).element, whole && block("text", whole)];
  const side = (/** @type {any} */ file, /** @type {string} */ name) => file && h("figure", {}, before && h("figcaption.muted", {}, name), picture(file, path));
  // Lines are folded away only behind a drawing. Any other file that has some may be a script in a picture's guise.
  const drawing = (after ?? before)?.type === "image/svg+xml";
  return [
    notes?.map((note) => h("div.muted", {}, words(note))),
    (before || after) && h("div.pictures", {}, side(before, "Before"), side(after, "After")),
    drawing && (hunks || whole) ? folded(h("span.muted", {}, "As text"), lines) : lines(),
    !notes && !hunks && !whole && !before && !after && h("div.muted", {}, "no lines differ"),
  ];
}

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
  const pixels = ["image/png", "image/jpeg", "image/gif", "image/webp"].find(text);
  const [html, svg] = [text("text/html"), text("image/svg+xml")];
  const others = () => folded(h("span.muted", {}, "As text: ", types.filter((type) => type !== pixels).join(", ").slice(0, 200)), () => types.filter((type) => type !== pixels).map((type) => [h("div.muted", {}, type), source(type)]));
  if (pixels) {
    const image = raster(pixels, text(pixels), text("text/plain") || "A picture that the code displayed", () => source(pixels));
    return part("picture", image, types.some((type) => type !== pixels && type !== "text/plain") && others());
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

/** A result's changed files with their true counts, those that matter most first. @param {any} result @param {(file: any) => Child} line @returns {Child} */
export function changes({ files, file_summary: all }, line = (file) => h("div.line.wrap", {}, change(file))) {
  const sorted = files.toSorted((/** @type {any} */ a, /** @type {any} */ b) => urgency(a) - urgency(b));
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
    result.hint && part("hint", h("span", {}, words(result.hint))),
  ];
}

/** How a call ended, in a line. @param {any} result @returns {Child} */
export function summary(result) {
  const { wall_ms: wall, cpu_ms: cpu, peak_memory_bytes: memory } = result.usage;
  const figures = [result.signal, "exit " + result.exit_code, duration(wall), cpu !== null && duration(cpu) + " CPU", memory !== null && size(memory)];
  return [h("span.muted", {}, figures.filter(Boolean).join(" · ")), status(result.status)];
}
