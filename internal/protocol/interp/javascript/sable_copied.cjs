// Preloaded before a script that was copied out of sight. Its imports resolve from the working directory, as with `node -e`.
'use strict';
require('./sable_script.cjs');

if (!process.abort.disabled) {
  const fs = require('fs');
  const Module = require('module');
  const script = fs.realpathSync(process.argv[1]);
  const cwd = process.cwd();
  const standIn = { id: '[eval]', filename: `${cwd}/[eval]`, path: cwd, paths: Module._nodeModulePaths(cwd) };

  const lookupPaths = Module._resolveLookupPaths;
  Module._resolveLookupPaths = (request, parent) => lookupPaths(request, parent?.filename === script ? standIn : parent);

  // Before Node 22.15 a hook for ES modules costs a thread, so only a script that may import something other than
  // Node's own modules gets one.
  const source = fs.readFileSync(script, 'latin1');
  const builtin = /\bimport\b(?:[\w\s{},*$]*?\bfrom|\s*\()?\s*['"]([\w:/]+)['"]/y;
  const needsHook = [...source.matchAll(/\bimport\b/g)].some(({ index }) => {
    builtin.lastIndex = index;
    return !Module.isBuiltin?.(builtin.exec(source)?.[1] ?? '');
  });
  if (needsHook) {
    const { pathToFileURL } = require('url');
    const [from, to] = [script, standIn.filename].map((file) => pathToFileURL(file).href);
    // The hook is made from text, so that no stack trace names a file of Sable's.
    const hook = `(specifier, context, next) => next(specifier,
      context.parentURL === ${JSON.stringify(from)} ? { ...context, parentURL: ${JSON.stringify(to)} } : context)`;
    if (Module.registerHooks) {
      Module.registerHooks({ resolve: require('vm').runInThisContext(hook, 'node:resolve') });
    } else {
      const code = `export const resolve = ${hook}\n//# sourceURL=node:resolve`;
      Module.register?.(`data:text/javascript,${encodeURIComponent(code)}`);
    }
  }
}
