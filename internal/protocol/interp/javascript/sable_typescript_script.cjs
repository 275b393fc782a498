// Preloaded before a TypeScript script, after what is preloaded before a JavaScript one.
'use strict';

if (!process.abort.disabled) {
  const Module = require('module');
  const { describe, sendError } = require('./sable_report.cjs');
  process.execArgv = process.execArgv.filter((arg) => arg !== '--expose-internals');
  const file = require('fs').realpathSync(process.argv[1]);
  const script = { file, folder: process.cwd(), isCopy: `${__dirname}/sable_copied.cjs` in require.cache };
  try {
    Object.assign(script, require('./sable_typescript.cjs').compileFile(file));
  } catch (error) {
    const report = { ...describe(error), traceback: `${error.stack}\n` };
    require('fs').writeSync(2, report.traceback);
    sendError(report);
    process.exit(1);
  }
  require('./sable_typescript_files.cjs').install(script);
  // Node would choose between its two loaders by the file's name and its package.
  Module.runMain = () => (script.format === 'module' ? runModule() : Module._load(file, null, true));

  function runModule() {
    const unsettled = () => (process.exitCode ??= 13); // as Node ends when a top-level await never does
    process.on('exit', unsettled);
    import(require('url').pathToFileURL(file).href).finally(() => process.off('exit', unsettled));
  }
}
//# sourceURL=node:typescript
