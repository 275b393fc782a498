// The socket to the guest. Node marks inherited descriptors close-on-exec as it starts.
'use strict';
const { fstatSync, writeSync } = require('fs');
// A cell's variables are global, and may take any of these names.
const { Atomics, Buffer, Error, Int32Array, JSON, SharedArrayBuffer, String } = globalThis;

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

// Keeps both ends of a text of more than limit characters.
function cut(text, limit) {
  if (text.length <= limit) return text;
  send('{"type":"truncated"}');
  return `${text.slice(0, limit / 2)} [... ${text.length - limit} characters cut ...] ${text.slice(-limit / 2)}`;
}

// Gives the name, message and trace of anything that can be thrown.
function describe(thrown) {
  const { inspect, types } = require('util');
  try {
    if (types.isNativeError(thrown) || thrown instanceof Error) {
      return { name: String(thrown.name), value: String(thrown.message), traceback: inspect(thrown) + '\n' };
    }
    const value = typeof thrown === 'string' ? thrown : inspect(thrown);
    return { name: 'Error', value, traceback: `Uncaught ${value}\n` };
  } catch {
    return { name: 'Error', value: 'the thrown value cannot be shown', traceback: 'Uncaught exception\n' };
  }
}

function sendError({ name, value, traceback }) {
  send(JSON.stringify({ type: 'error', name: cut(name, 200), value: cut(value, 10000), traceback: cut(traceback, 50000) }));
}

module.exports = { writeAll, send, cut, describe, sendError };
