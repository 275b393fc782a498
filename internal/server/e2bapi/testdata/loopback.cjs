// Keeps Node on loopback, whatever address an SDK falls back to, and resolves the names beneath localhost with no DNS.
const dns = require('node:dns');

dns.lookup = (name, options, callback = options) => {
  if (!/(^|\.)localhost$|^127\.0\.0\.1$/.test(name)) return process.nextTick(callback, new Error(`${name} is not this machine`));
  if (options.all) return process.nextTick(callback, null, [{ address: '127.0.0.1', family: 4 }]);
  return process.nextTick(callback, null, '127.0.0.1', 4);
};
