// Follows the work that a cell leaves to callbacks: timers, file calls, connections and child processes.
'use strict';
const { AsyncResource } = require('async_hooks');
const { ChildProcess } = require('child_process');
const { Socket } = require('net');
const { Object, Set, clearTimeout, process, setTimeout } = globalThis;
const { now } = Date;

const PATIENCE_MS = 3000;
const POLL_MS = 2;

// Made as a cell begins. What is unreferenced does not count: it is the housekeeping of sockets and libraries.
class Pending {
  #since = new AsyncResource('cell').asyncId();
  #earlier = new Set(process._getActiveHandles?.());

  #timers() {
    const { timerListMap, async_id_symbol: id } = require('internal/timers');
    const timers = [];
    for (const list of Object.values(timerListMap ?? {})) {
      for (let timer = list._idleNext; timer && timer !== list; timer = timer._idleNext) timers.push(timer);
    }
    return timers.filter((timer) => timer[id] > this.#since && timer.hasRef());
  }

  // A server never ends, and keeps the connections that it accepts.
  #busy() {
    const ends = (handle) => handle instanceof ChildProcess || (handle instanceof Socket && !handle.server);
    return (
      this.#timers().some((timer) => timer._idleTimeout <= PATIENCE_MS) ||
      process._getActiveRequests?.().some((request) => request.getAsyncId?.() > this.#since) ||
      process._getActiveHandles?.().some((handle) => ends(handle) && !this.#earlier.has(handle))
    );
  }

  // Calls back when the work is done, or has had its time. What it prints later is the next result's earlier output.
  settle(callback, deadline = now() + PATIENCE_MS) {
    if (now() > deadline + POLL_MS || !this.#busy()) callback();
    else setTimeout(() => this.settle(callback, deadline), POLL_MS);
  }

  // Keeps an interrupted cell from waking up again.
  cancelTimers() {
    for (const timer of this.#timers()) clearTimeout(timer);
  }
}

module.exports = { Pending };
