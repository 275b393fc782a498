// The stateful interpreter: runs the cells that arrive on descriptor 3.
'use strict';
const { Socket } = require('net');
const { runInThisContext, Script } = require('vm');
const { constants } = require('./sable_constants.cjs');
const { install, show } = require('./sable_globals.cjs');
const { onInterrupt } = require('./sable_interrupt.cjs');
const { Pending } = require('./sable_pending.cjs');
const { describe, send, sendError } = require('./sable_report.cjs');
const { rewrite } = require('./sable_rewrite.cjs');
// A cell's variables are global, and may take any of these names.
const { JSON, Map, Object, Promise, RegExp, process, setImmediate } = globalThis;

const isTypeScript = process.argv[2] === 'typescript';
const typescript = () => require('./sable_typescript_cell.cjs');
const compiled = new Map(); // for each cell that was read as TypeScript, what finds a place in its JavaScript
const sources = new Map(); // the lines of each cell, by its file name
const declared = new Map();
const queue = [];
let current; // the running cell
let first; // the variables and the folder that the first cell asked for, with which this process started
let watched; // whether the watchdog runs

// Describes what was thrown, with the cells' lines under their frames, and without our frames or Node's.
function explain(thrown) {
  const error = describe(thrown);
  const traceback = error.traceback.replace(/(<cell \d+>):(\d+):(\d+)(?=\)?( \{)?$)/gm, (place, file, line, column) =>
    compiled.has(file) ? [file, ...typescript().originOf(file, ...compiled.get(file)(+line, +column))].join(':') : place,
  );
  const lines = traceback.split('\n').flatMap((line) => {
    if (line.includes(`${__dirname}/sable_`) || /^\s+at (.* \(|async )?(node:(internal|vm|typescript)|\S*\/\[cell\]:)/.test(line)) {
      return line.endsWith(' {') ? '    {' : []; // the error's properties follow
    }
    const [, indent, file, number] = /^(\s+)at .*(<cell \d+>):(\d+):\d+/.exec(line) ?? [];
    const source = sources.get(file)?.[number - 1]?.trim().replace(/^(.{200}).+/, '$1 [...]');
    if (!source) return line;
    return line.endsWith(' {') ? [line.slice(0, -2), `${indent}  ${source}`, '    {'] : [line, `${indent}  ${source}`];
  });
  return { ...error, traceback: lines.join('\n') };
}

// f<T>(x) is valid JavaScript, so it is never read as TypeScript by itself.
function noteTypeArgument(error, code) {
  const name = error.name === 'ReferenceError' && /^(\w+) is not defined$/.exec(error.value)?.[1];
  if (!name || !new RegExp(`\\w<${name}(, *\\w+)*>\\(`).test(code)) return error;
  return { ...error, traceback: `${error.traceback}The cell is valid JavaScript, in which < and > compare. Leave out the type argument.\n` };
}

// Sets each, or unsets it for undefined, and returns what they were.
function setVariables(entries) {
  return entries.map(([name, value]) => {
    const before = process.env[name];
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
    return [name, before];
  });
}

function finish(cell, status) {
  if (current !== cell) return;
  setVariables(cell.before);
  try {
    if (cell.folder) process.chdir(cell.folder);
  } catch {
    // the cell removed it
  }
  process.exitCode = undefined;
  if (!send(`done ${status}`)) process.exit(status); // no further cell can arrive
  current = undefined;
  if (queue.length) setImmediate(next);
}

function interrupt() {
  if (!current) return;
  current.pending.cancelTimers();
  sendError({ name: 'Interrupted', value: 'the cell was interrupted', traceback: 'Interrupted: the cell was interrupted\n' });
  finish(current, 130);
}

function readTypeScript(source, filename) {
  const { code, enums } = typescript().compileCell(source, filename);
  try {
    const cell = rewrite(code, filename, declared);
    compiled.set(filename, cell.placeOf);
    return { ...cell, prelude: cell.prelude + enums.map((name) => `;${name}=void 0`).join('') };
  } catch (error) {
    compiled.set(filename, (...place) => place);
    throw error;
  }
}

// A JavaScript cell is read as TypeScript only if it is not valid as it is, so valid JavaScript keeps its meaning.
function read(source, filename) {
  if (isTypeScript) return readTypeScript(source, filename);
  try {
    return rewrite(source, filename, declared);
  } catch (inJavaScript) {
    try {
      return readTypeScript(source, filename);
    } catch (inTypeScript) {
      const error = typescript().likelier(source, inJavaScript, inTypeScript);
      if (error === inJavaScript) compiled.delete(filename);
      throw error;
    }
  }
}

function start(cell, code) {
  const filename = `<cell ${sources.size + 1}>`;
  sources.set(filename, code.split(/\r\n|[\n\r\u2028\u2029]/));
  const { prelude, body, fresh, isConstant } = read(code, filename);
  const mayImportTypeScript = compiled.has(filename) ? /\b(from|import|require)\W+\.?\.?\// : /\.[cm]?ts['"`]/;
  if (mayImportTypeScript.test(code) && !require.extensions['.ts']) require('./sable_typescript_files.cjs').install();
  const where = { filename, lineOffset: -1 };
  const script = new Script(body, where); // first, so that a cell that does not compile declares nothing
  if (prelude) runInThisContext(prelude, { ...where, displayErrors: false });
  for (const kind of ['let', 'var']) for (const name of fresh[kind]) declared.set(name, kind);
  for (const [name, constant] of isConstant) {
    if (constant) constants.add(name);
    else constants.delete(name);
  }
  // An interrupted cell that wakes up again stops for good at its next await.
  const call = () => script.runInThisContext()((awaited) => (current === cell ? awaited : new Promise(() => {})));
  return watched ? call() : callBreakable(call);
}

// Without the watchdog, only the code before the first await can be stopped while it is busy.
function callBreakable(call) {
  return new Script('call()', { filename: 'node:vm' }).runInNewContext({ call }, { breakOnSigint: true, displayErrors: false });
}

async function next() {
  if (current || !queue.length) return;
  const { code, env = {}, dir, passing = {} } = JSON.parse(queue.shift());
  first ??= { env, dir };
  const variables = { ...Object.fromEntries(Object.entries(env).filter(([name, value]) => first.env[name] !== value)), ...passing };
  const cell = (current = { pending: new Pending(), before: setVariables(Object.entries(variables)) });
  send('begin');
  try {
    if (dir && dir !== first.dir) {
      cell.folder = process.cwd();
      process.chdir(dir);
    }
    const last = await start(cell, code);
    if (current === cell && last?.[0] !== undefined) show(last[0], true);
  } catch (error) {
    if (current !== cell) return;
    if (!watched && error?.code === 'ERR_SCRIPT_EXECUTION_INTERRUPTED') return interrupt();
    sendError(noteTypeArgument(explain(error), code));
    return setImmediate(finish, cell, 1);
  }
  // One more turn, so that what the cell left for the next tick, and its unhandled rejections, print within it.
  setImmediate(() => current === cell && cell.pending.settle(() => finish(cell, process.exitCode & 255)));
}

async function serve() {
  const watchdog = onInterrupt(interrupt);
  process.execArgv = [];
  process.argv.length = 1;
  delete process.env.SABLE_RESULTS;
  install();
  for (const event of ['uncaughtException', 'unhandledRejection']) {
    process.on(event, (error) => process.stderr.write(explain(error).traceback.replace(/^(Uncaught )?/, 'Uncaught ')));
  }
  watched = await watchdog;

  let pending = '';
  const socket = new Socket({ fd: 3 }).setEncoding('utf8');
  socket.on('data', (chunk) => {
    const lines = chunk.split('\n');
    lines[0] = pending + lines[0];
    pending = lines.pop();
    queue.push(...lines);
    // A signal that came first must be seen to fall between cells. If one wake-up brought both, only the next poll has it.
    setImmediate(setImmediate, next);
  });
  socket.on('error', () => {}).on('close', () => process.exit());
  send('ready');
}

serve();
