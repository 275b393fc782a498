// What a cell finds in its global scope beyond Node's own: require, import, display and unbuffered output.
'use strict';
const { ChildProcess } = require('child_process');
const { Timeout } = require('internal/timers');
const Module = require('module');
const { Server } = require('net');
const { Stream } = require('stream');
const { pathToFileURL } = require('url');
const { inspect } = require('util');
const { cut, describe, send, writeAll } = require('./sable_report.cjs');
const { IMPORT } = require('./sable_rewrite.cjs');
const { Buffer, JSON, Object, Symbol, SyntaxError, Uint8Array, process } = globalThis;

const MAX_TEXT = 50000;
const MAX_RESULT = 11 << 20; // below the host's limit for a line

function attempt(formatter) {
  try {
    return formatter();
  } catch {
    return undefined;
  }
}

// What setTimeout, exec, listen and their kin return is often a cell's last value, and has pages of internals.
function isHandle(value) {
  const kinds = [Timeout, ChildProcess, Server, Stream];
  return kinds.some((kind) => value instanceof kind);
}

function plainText(value) {
  try {
    if (isHandle(value)) return inspect(value, { depth: -1, customInspect: false });
    return inspect(value, { depth: 4, maxStringLength: MAX_TEXT - 100 });
  } catch (error) {
    const { name, value: message } = describe(error);
    return `<${typeof value}; inspect() threw ${name}: ${message}>`;
  }
}

// Reports a value. It can offer more formats as it would to other JavaScript kernels, under Symbol.for('Jupyter.display').
function show(value, main, raw) {
  const formats = raw ? value : { 'text/plain': plainText(value), ...attempt(() => ({ ...value[Symbol.for('Jupyter.display')]?.() })) };
  const members = [];
  let room = MAX_RESULT;
  for (let [mime, data] of Object.entries(formats)) {
    if (data instanceof Uint8Array) data = Buffer.from(data).toString(/^text\/|xml$/.test(mime) ? 'utf8' : 'base64');
    if (typeof data !== 'string' && /^(text|image)\//.test(mime)) continue;
    const json = attempt(() => JSON.stringify(mime === 'text/plain' ? cut(data, MAX_TEXT) : data));
    if (json === undefined) continue;
    const member = `${JSON.stringify(mime)}:${json}`;
    const size = Buffer.byteLength(member);
    if (size > room) {
      send('{"type":"truncated"}');
    } else {
      room -= size;
      members.push(member);
    }
  }
  send(`{"type":"result","main":${main},"data":{${members}}}`);
}

// Output is written at once and keeps no state, so there is nothing to flush, and nothing for an interrupt to corrupt.
function unbuffer(stream) {
  let batch; // calls of one callback, counted: an endless console.log loop never reaches the next tick
  stream.write = (chunk, encoding, callback) => {
    if (typeof encoding === 'function') [encoding, callback] = [undefined, encoding];
    writeAll(stream.fd, chunk instanceof Uint8Array ? chunk : Buffer.from(chunk, encoding));
    if (!callback) return true;
    if (batch?.callback !== callback) {
      const own = (batch = { callback, count: 0 });
      process.nextTick(() => {
        if (batch === own) batch = undefined;
        while (own.count--) callback(null);
      });
    }
    batch.count++;
    return true;
  };
  stream._handle?.setBlocking?.(true); // subprocesses share the pipe
}

function install() {
  // A module in the working directory lends its require and import(), as with `node -e`.
  const filename = `${process.cwd()}/[cell]`;
  const main = new Module(filename);
  Object.assign(main, { filename, paths: Module._nodeModulePaths(process.cwd()) });
  process.mainModule = main;
  main._compile('module.exports = [require, (specifier, options) => import(specifier, options)]', filename);
  const [require, load] = main.exports;
  main.exports = {};
  load.meta = { url: pathToFileURL(filename).href, filename, dirname: main.path };
  load.bindings = async (specifier, attributes, names) => {
    const namespace = await load(specifier, { with: attributes, assert: attributes });
    return names.map((name) => {
      if (name === null) return namespace;
      if (name in namespace) return namespace[name];
      throw new SyntaxError(`The requested module '${specifier}' does not provide an export named '${name}'`);
    });
  };
  const display = (value, options) => show(value, false, options?.raw);
  const globals = { require, module: main, exports: main.exports, __filename: filename, __dirname: main.path, display, [IMPORT]: load };
  for (const [name, value] of Object.entries(globals)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
  unbuffer(process.stdout);
  unbuffer(process.stderr);
}

module.exports = { install, show };
