// Preloaded before a script. It reports the uncaught error, and leaves printing it and exiting to Node.
'use strict';

// Worker threads preload this too. There process.abort is disabled, which is cheaper to ask than worker_threads.
if (!process.abort.disabled) {
  const { describe, sendError } = require('./sable_report.cjs');
  delete process.env.SABLE_RESULTS;
  // child_process.fork passes these on, and gives its child another descriptor 3.
  process.execArgv = process.execArgv.filter((arg) => arg !== '--' && !arg.startsWith(`--require=${__dirname}/`));
  process.on('uncaughtExceptionMonitor', (error) => {
    if (!process.listenerCount('uncaughtException') && !process.hasUncaughtExceptionCaptureCallback()) {
      sendError(describe(error));
    }
  });
}
