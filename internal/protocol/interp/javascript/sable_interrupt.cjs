// Turns SIGINT into a call on the main thread, whatever JavaScript is running there.
'use strict';
const { Worker } = require('worker_threads');
const { Atomics, Int32Array, Promise, SharedArrayBuffer, process } = globalThis;

// Shared with the watchdog: how many signals have been acted on, and whether the main thread is waiting for a child.
const shared = new Int32Array(new SharedArrayBuffer(8));

// Resolves to whether the watchdog runs. It cannot in a Node that was built without the inspector.
function onInterrupt(callback) {
  // Both threads count the signals. The first to tell of one is acted on.
  const act = (count) => {
    if (count <= Atomics.load(shared, 0)) return;
    shared[1] = 0;
    callback();
    Atomics.store(shared, 0, count);
  };
  let heard = 0;
  process.on('SIGINT', () => act(++heard));

  const children = require('internal/child_process');
  const { spawnSync } = children;
  children.spawnSync = (options) => {
    Atomics.store(shared, 1, 1);
    const result = spawnSync(options);
    // The watchdog clears the flag to kill the child, and this waits for the termination that it has asked for.
    if (!Atomics.exchange(shared, 1, 0)) Atomics.wait(shared, 1, 0, 100);
    return result;
  };

  return new Promise((resolve) => {
    try {
      const worker = new Worker(`${__dirname}/sable_watchdog.cjs`, { workerData: shared, stdout: true, stderr: true });
      worker.on('error', () => resolve(false));
      worker.on('message', (count) => (count ? act(count) : resolve(true)));
    } catch {
      resolve(false);
    }
  });
}

module.exports = { onInterrupt };
