import { badge, h } from "./dom.js";

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${Number((ms / 1000).toFixed(ms < 10_000 ? 2 : 0))} s`;
  const minutes = Math.round(ms / 60_000);
  return minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** An unlimited timeout is the largest that Go has. @param {number} ns */
export const timeLimit = (ns) => (ns < 9e18 ? duration(ns / 1e6) : "no time limit");

/** @param {number} n @param {string} noun */
export const count = (n, noun, plural = noun + "s") => `${n.toLocaleString("en")} ${n === 1 ? noun : plural}`;

/** The date and time in UTC, as the CLI prints them. @param {string} time */
export const moment = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

/** @param {string} time */
export const clock = (time) => h("time", { datetime: time, title: moment(time) + " UTC" }, new Date(time).toISOString().slice(11, 23));

/** @type {Map<string, [string, "good" | "warn" | "bad" | "info"]>} */
export const statuses = new Map([
  ["ok", ["ok", "good"]],
  ["error", ["error", "bad"]],
  ["timeout", ["timeout", "warn"]],
  ["cpu_time", ["out of CPU time", "warn"]],
  ["out_of_memory", ["out of memory", "warn"]],
  ["killed", ["killed", "warn"]],
  ["failed", ["failed", "bad"]],
  ["unfinished", ["unfinished", "info"]],
]);

/** @param {string} name */
export function status(name) {
  const [label, tone] = statuses.get(name) ?? [name, ""];
  return badge(label, tone);
}

/** Spells arguments so that their bounds show. @param {string[]} argv */
export const quoted = (argv) => argv.map((arg) => (/^[\w%+,./:=@-]+$/.test(arg) ? arg : `'${arg.replaceAll("'", "'\\''")}'`)).join(" ");

/** @param {string} base64 */
export function bytes(base64 = "") {
  const text = atob(base64);
  const out = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) out[i] = text.charCodeAt(i);
  return out;
}

export const decoder = () => new TextDecoder("utf-8", { ignoreBOM: true });
