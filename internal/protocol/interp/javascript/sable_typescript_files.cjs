// Lets require and import load TypeScript files, also by the names "./a" and "./a.js" for a.ts.
'use strict';
const { existsSync } = require('fs');
const Module = require('module');
const { fileURLToPath, pathToFileURL } = require('url');
const { compileFile } = require('./sable_typescript.cjs');
const { JSON, URL, encodeURIComponent, process } = globalThis;

let main; // the script, whatever its name: { file, source, format }

const isTypeScript = (file) => file === main?.file || /\.[cm]?ts$/.test(file);
const compiled = (file) => (file === main?.file ? main : compileFile(file));

// Gives the name of the TypeScript file that a relative name stands for, or else the name itself.
function sourceOf(name, parentURL) {
  if (!/^\.\.?(\/|$)/.test(name) || !parentURL?.startsWith('file:')) return name;
  const exists = (each) => existsSync(new URL(each, parentURL));
  const others = /\.[cm]?js$/.test(name) ? [name, name.replace(/js$/, 'ts')] : [`${name}.ts`, `${name}/index.ts`];
  return others.find(exists) ?? name;
}

// These are Node's hooks for ES modules. Before Node 22.15 they run in a thread of their own.
const hooks = {
  initialize(script) {
    main = script;
  },
  resolve(name, context, next) {
    // A copied script's imports resolve from the working directory.
    const isCopy = main?.isCopy && context.parentURL === pathToFileURL(main.file).href;
    return next(sourceOf(name, isCopy ? `${pathToFileURL(main.folder).href}/` : context.parentURL), context);
  },
  load(url, context, next) {
    if (!url.startsWith('file:') || !isTypeScript(fileURLToPath(url))) return next(url, context);
    const { format, source } = compiled(fileURLToPath(url));
    // From that thread, a CommonJS module has all of require only if it is left to the loader below.
    return { format, source: format === 'module' || Module.registerHooks ? source : undefined, shortCircuit: true };
  },
};

function loadWithRequire() {
  for (const extension of ['.js', '.ts', '.cts', '.mts']) {
    const other = Module._extensions[extension];
    Module._extensions[extension] = (module, file) => (isTypeScript(file) ? module._compile(compiled(file).source, file) : other(module, file));
  }
  const resolve = Module._resolveFilename;
  Module._resolveFilename = (name, parent, ...rest) => {
    const from = main?.isCopy && parent?.filename === main.file ? `${main.folder}/` : parent?.filename;
    return resolve(name.endsWith('js') && from ? sourceOf(name, pathToFileURL(from).href) : name, parent, ...rest);
  };
}

function loadWithImport() {
  if (Module.registerHooks) return Module.registerHooks({ resolve: hooks.resolve, load: hooks.load });
  const code = `import files from ${JSON.stringify(pathToFileURL(__filename).href)}; export const { initialize, resolve, load } = files.hooks`;
  return Module.register?.(`data:text/javascript,${encodeURIComponent(code)}`, { data: main });
}

let installed = false;

// script is absent in an interpreter.
function install(script) {
  if (installed) return;
  [installed, main] = [true, script];
  process.setSourceMapsEnabled(true);
  loadWithRequire();
  if (!script || /\bimport\b/.test(script.source) || script.format === 'module') loadWithImport();
}

module.exports = { hooks, install };
//# sourceURL=node:typescript
