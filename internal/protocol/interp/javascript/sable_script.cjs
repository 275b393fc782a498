// Preloaded before a script. It gives it display(), reports the uncaught error, and leaves printing that and exiting to Node.
'use strict';

// Worker threads preload this too. There process.abort is disabled, which is cheaper to ask than worker_threads.
if (!process.abort.disabled) {
  const { describe, sendError } = require('./sable_report.cjs');
  const printed = process.env.SABLE_RESULTS !== '1';
  delete process.env.SABLE_RESULTS;
  const display = (value, options) => {
    if (printed && !options?.raw) console.log(value);
    else if (printed && typeof value?.['text/plain'] === 'string') console.log(value['text/plain']);
    require('./sable_display.cjs').show(value, false, options?.raw, printed);
  };
  Object.defineProperty(globalThis, 'display', { value: display, writable: true, configurable: true });
  // child_process.fork passes these on, and gives its child another descriptor 3.
  process.execArgv = process.execArgv.filter((arg) => arg !== '--' && !arg.startsWith(`--require=${__dirname}/`));
  process.on('uncaughtExceptionMonitor', (error) => {
    if (!process.listenerCount('uncaughtException') && !process.hasUncaughtExceptionCaptureCallback()) {
      sendError(describe(error));
    }
  });
}
