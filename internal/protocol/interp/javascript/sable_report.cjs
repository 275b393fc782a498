// The socket to the guest. Node marks inherited descriptors close-on-exec as it starts.
'use strict';
const { fstatSync, writeSync } = require('fs');
// A cell's variables are global, and may take any of these names.
const { Atomics, Buffer, Error, Int32Array, JSON, Math, SharedArrayBuffer, String } = globalThis;

const MAX_REPORT = 11 << 20; // bytes of JSON for one value or one error, below the host's limit for a line
const RESERVED = 1 << 20; // the part of that which is kept for a value's plain text, or for an error's traceback

const inode = fstatSync(3).ino;
let midLine = false;

function writeAll(fd, data) {
  for (let at = 0; at < data.length; ) {
    try {
      at += writeSync(fd, data, at);
    } catch (error) {
      if (error.code !== 'EAGAIN' && error.code !== 'EINTR') throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    }
  }
}

// Writes a line, and says whether it could. The code may have closed the socket and opened a file under the same number.
function send(line) {
  try {
    if (fstatSync(3).ino !== inode) return false;
    // An interrupt can stop this function anywhere. Half a report is then closed off, and the host skips it.
    const data = Buffer.from(`${midLine ? '\n' : ''}${line}\n`);
    midLine = true;
    writeAll(3, data);
    midLine = false;
    return true;
  } catch {
    return false;
  }
}

// Gives text as a JSON string of at most room bytes, its size, and whether its middle had to be cut.
function fit(text, room) {
  for (let keep = Math.min(text.length, room); ; ) {
    const [lost, half] = [text.length - keep, keep >> 1];
    const json = JSON.stringify(lost ? `${text.slice(0, half)} [... ${lost} characters cut ...] ${text.slice(half + lost)}` : text);
    const size = Buffer.byteLength(json);
    if (size <= room) return { json, size, cut: lost > 0 };
    keep = Math.floor((keep * (room - 100)) / size);
  }
}

// Gives the name, message and trace of anything that can be thrown.
function describe(thrown) {
  const { inspect, types } = require('util');
  try {
    if (types.isNativeError(thrown) || thrown instanceof Error) {
      return { name: String(thrown.name), value: String(thrown.message), traceback: inspect(thrown) + '\n' };
    }
    const { text, cut } = typeof thrown === 'string' ? { text: thrown } : require('./sable_inspect.cjs').inspectAll(thrown, MAX_REPORT);
    return { name: 'Error', value: text, traceback: `Uncaught ${text}\n`, cut };
  } catch {
    return { name: 'Error', value: 'the thrown value cannot be shown', traceback: 'Uncaught exception\n' };
  }
}

function sendError(error) {
  const name = fit(error.name, RESERVED);
  const value = fit(error.value, MAX_REPORT - name.size - RESERVED);
  const traceback = fit(error.traceback, MAX_REPORT - name.size - value.size);
  const cut = error.cut || name.cut || value.cut || traceback.cut;
  send(`{"type":"error","name":${name.json},"value":${value.json},"traceback":${traceback.json},"cut":${cut}}`);
}

module.exports = { MAX_REPORT, RESERVED, writeAll, send, fit, describe, sendError };
