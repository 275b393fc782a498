// Turns values into results: one JSON value for each MIME type.
'use strict';
const { ChildProcess } = require('child_process');
const { Server } = require('net');
const { Stream } = require('stream');
const { inspect } = require('util');
const { inspectAll } = require('./sable_inspect.cjs');
const { MAX_REPORT, RESERVED, describe, fit, send } = require('./sable_report.cjs');
// A cell's variables are global, and may take any of these names.
const { Buffer, JSON, Object, Symbol, TypeError, Uint8Array } = globalThis;

const truncated = () => send('{"type":"truncated"}');

// Gives one format of a value. If that fails, it reports that something was left out, and gives undefined.
function format(formatter) {
  try {
    return formatter();
  } catch {
    truncated();
    return undefined;
  }
}

// What setTimeout, exec, listen and their kin return is often a cell's last value, and has pages of internals.
function isHandle(value) {
  const isTimer = value?.constructor?.name === 'Timeout' && typeof value.refresh === 'function';
  return isTimer || [ChildProcess, Server, Stream].some((kind) => value instanceof kind);
}

function plainText(value) {
  try {
    if (isHandle(value)) return inspect(value, { depth: -1, customInspect: false });
    const { text, cut } = inspectAll(value, MAX_REPORT);
    if (cut) truncated();
    return text;
  } catch (error) {
    const { name, value: message } = describe(error);
    return `<${typeof value}; inspect() threw ${name}: ${message}>`;
  }
}

function encode(mime, data) {
  if (data instanceof Uint8Array) data = Buffer.from(data).toString(/^text\/|xml$/.test(mime) ? 'utf8' : 'base64');
  const json = typeof data === 'string' || !/^(text|image)\//.test(mime) ? JSON.stringify(data) : undefined;
  if (json === undefined) throw new TypeError(`a ${typeof data} does not suit that type`);
  return `${JSON.stringify(mime)}:${json}`;
}

// A value can offer formats as it would to other JavaScript kernels, under Symbol.for('Jupyter.display').
function formatsOf(value, raw) {
  return { ...(raw ? value : format(() => ({ ...value?.[Symbol.for('Jupyter.display')]?.() }))) };
}

// Reports a value. Each rich format is whole or left out, and the text is cut to the room that they leave.
// A value that was printed is reported only if it has a rich format.
function show(value, main, raw, printed) {
  const { 'text/plain': offered, ...rich } = formatsOf(value, raw);
  if (printed && !Object.keys(rich).length) return;
  let text = offered instanceof Uint8Array ? Buffer.from(offered).toString() : offered;
  if (typeof text !== 'string') text = raw ? undefined : plainText(value);
  const members = [];
  let room = MAX_REPORT;
  for (const [mime, data] of Object.entries(rich)) {
    const member = data === undefined ? undefined : format(() => encode(mime, data));
    if (member === undefined) continue;
    const size = Buffer.byteLength(member) + 1;
    if (size > room - (text === undefined ? 0 : RESERVED)) {
      truncated();
    } else {
      room -= size;
      members.push(member);
    }
  }
  if (text !== undefined) {
    const { json, cut } = fit(text, room);
    if (cut) truncated();
    members.push(`"text/plain":${json}`);
  }
  send(`{"type":"result","main":${main},"data":{${members}}}`);
}

module.exports = { show };
