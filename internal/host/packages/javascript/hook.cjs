// Node preloads this where the layer cannot be /node_modules. NODE_PATH serves require, and this serves import.
'use strict';
const Module = require('module');

const parentURL = require('url').pathToFileURL(__dirname).href;
const fallback = `(error) => {
  if (error.code !== 'ERR_MODULE_NOT_FOUND' || /^[./]/.test(specifier)) throw error;
  return next(specifier, { ...context, parentURL: ${JSON.stringify(parentURL)} });
}`;
if (require('worker_threads').isMainThread) {
  const code = `export const resolve = (specifier, context, next) => next(specifier, context).catch(${fallback})`;
  Module.register?.(`data:text/javascript,${encodeURIComponent(code)}`);
}
