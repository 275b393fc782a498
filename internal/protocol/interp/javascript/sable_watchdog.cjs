// A worker thread that hears SIGINT even while the main thread is busy, and stops the JavaScript that keeps it so.
'use strict';
const fs = require('fs');
const { Session } = require('inspector');
const { parentPort, workerData: shared } = require('worker_threads'); // see sable_interrupt.cjs

const PATIENCE_MS = 100;

process.emitWarning = () => {}; // the next line warns
const { Signal } = require('internal/test/binding').internalBinding('signal_wrap');

// Ends the newest child and its descendants: what execSync waits for, out of the inspector's reach.
function killNewestChild() {
  const all = fs.readdirSync('/proc').filter(Number).flatMap((pid) => {
    try {
      const stat = fs.readFileSync(`/proc/${pid}/stat`, 'latin1');
      const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
      return { pid: +pid, parent: +fields[1], started: +fields[19] };
    } catch {
      return [];
    }
  });
  const childrenOf = (pid) => all.filter((each) => each.parent === pid);
  const doomed = childrenOf(process.pid).sort((a, b) => a.started - b.started || a.pid - b.pid).slice(-1);
  for (const { pid } of doomed) {
    doomed.push(...childrenOf(pid));
    try {
      process.kill(pid, 'SIGKILL');
    } catch {
      // It has ended by itself.
    }
  }
}

let heard = 0;
let timer;
let session; // only while a termination is under way: Node waits for open sessions when it exits

function check() {
  if (Atomics.load(shared, 0) >= heard) return;
  parentPort.postMessage(heard); // again, since a termination can hit the very handler of the last one
  timer = setTimeout(() => {
    if (Atomics.load(shared, 0) >= heard) return;
    if (!session) {
      session = new Session();
      session.connectToMainThread();
      session.post('Runtime.terminateExecution', () => {
        session.disconnect();
        session = undefined;
      });
    } else if (Atomics.exchange(shared, 1, 0)) {
      killNewestChild();
    }
    check();
  }, PATIENCE_MS);
}

const signal = new Signal();
signal.onsignal = () => {
  heard++;
  clearTimeout(timer);
  check();
};
signal.start(require('os').constants.signals.SIGINT);
parentPort.postMessage(0);
