// What a cell finds in its global scope beyond Node's own: require, import, display and unbuffered output.
'use strict';
const Module = require('module');
const { pathToFileURL } = require('url');
const { GUARD, guard } = require('./sable_constants.cjs');
const { show } = require('./sable_display.cjs');
const { writeAll } = require('./sable_report.cjs');
const { IMPORT } = require('./sable_rewrite.cjs');
const { Buffer, Object, SyntaxError, Uint8Array, process } = globalThis;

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
  const globals = { require, module: main, exports: main.exports, __filename: filename, __dirname: main.path, display, [IMPORT]: load, [GUARD]: guard };
  for (const [name, value] of Object.entries(globals)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
  unbuffer(process.stdout);
  unbuffer(process.stderr);
}

module.exports = { install, show };
