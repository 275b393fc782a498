// The socket to the guest. Node marks inherited descriptors close-on-exec as it starts.
'use strict';
const { fstatSync, writeSync } = require('fs');
const { stringify } = JSON;

const inode = fstatSync(3).ino;

// Writes a line, unless the code closed the socket and perhaps opened a file of its own under the same number.
function send(line) {
  const data = Buffer.from(line + '\n');
  for (let at = 0; at < data.length; ) {
    try {
      if (fstatSync(3).ino !== inode) return;
      at += writeSync(3, data, at);
    } catch (error) {
      if (error.code !== 'EAGAIN' && error.code !== 'EINTR') return;
    }
  }
}

// Keeps both ends of a text of more than limit characters.
function cut(text, limit, emit = send) {
  if (text.length <= limit) return text;
  emit('{"type":"truncated"}');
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
  send(stringify({ type: 'error', name: cut(name, 200), value: cut(value, 10000), traceback: cut(traceback, 50000) }));
}

module.exports = { send, cut, describe, sendError };
