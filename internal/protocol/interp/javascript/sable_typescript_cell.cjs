// Reads a cell as TypeScript, and leads its stack frames back to the lines that were written.
'use strict';
const { SourceMap } = require('module');
const { compile, dropUnusedImports } = require('./sable_typescript.cjs');
const { Map, SyntaxError } = globalThis;

const maps = new Map(); // by file name, for the cells whose lines have moved

const mentions = (text, name) => text.split(/[^\w$]+/).filter((word) => word === name).length;

// Gives { code, enums }. An enum adds to the variable of its name, so a cell that declares it again must clear that first.
function compileCell(source, file) {
  let made;
  try {
    if (/^\s*\{[^]*\}\s*$/.test(source)) made = compile(`(${source})`, file);
  } catch {
    // A block, then, and not an object.
  }
  const { code, map } = made ?? compile(source, file);
  if (map) maps.set(file, new SourceMap(map));
  const names = [...source.matchAll(/\benum\s+([\w$]+)\s*\{/g)].map(([, name]) => name);
  // An import that only this cell's types use is a type. One that nothing uses is for a later cell.
  const isType = (name) => mentions(source, name) > mentions(code, name);
  return { code: code.includes('import') ? dropUnusedImports(code, isType) : code, enums: names.filter((name) => code.includes(`(${name} || `)) };
}

// Gives [line, column] in the source for those in the JavaScript.
function originOf(file, line, column) {
  const entry = maps.get(file)?.findEntry(line - 1, column - 1);
  return entry?.originalLine === undefined ? [line, column] : [entry.originalLine + 1, entry.originalColumn + 1];
}

// Of the errors from reading a cell as JavaScript and then as TypeScript, gives the one that its writer needs.
function likelier(source, inJavaScript, inTypeScript) {
  const hasTypes = /[\w)\]?]: *(string|number|boolean|any|void|unknown|[A-Z]\w*)\b *[=,;)<[{|]|\b(interface|enum) \w+ *[{<e]|\btype \w+ *[=<]| as [A-Za-z]+\b/;
  const line = (error) => +/:(\d+):\d+$/.exec(error.stack)?.[1];
  if (inTypeScript instanceof SyntaxError) return line(inTypeScript) > line(inJavaScript) || hasTypes.test(source) ? inTypeScript : inJavaScript;
  if (!hasTypes.test(source)) return inJavaScript;
  inTypeScript.stack += `\nAs JavaScript, the cell has a ${inJavaScript.stack}`;
  return inTypeScript;
}

module.exports = { compileCell, likelier, originOf };
