// Gives all of a value as text where that is affordable, and says when it is not.
'use strict';
const { inspect, types } = require('util');
// A cell's variables are global, and may take any of these names.
const { Array, Map, Math, Object, Set } = globalThis;

const ITEM_COST = 40; // what an item is charged beside its text, since inspect() holds each in memory
const MAX_DEPTH = 200;
const OUTLINE = { depth: 4, maxArrayLength: 100, maxStringLength: 10000 }; // of a value that is too large

// What inspect() puts in place of the end of a list, a string or a Buffer.
const CUT_SHORT = /\.\.\. \d+ more (item|character|byte)s?\b/;
// It puts "[Object]" or the like in place of what is too deep, in the style that it also gives to these.
const NOT_A_CUT = /^[^[]|^\[(\w*Function\b|class\b|Circular |[GS]etter)/;

function* membersOf(object) {
  if (types.isMap(object)) for (const entry of Map.prototype.entries.call(object)) yield* entry;
  if (types.isSet(object)) yield* Set.prototype.values.call(object);
  for (const key of Object.keys(object)) yield Object.getOwnPropertyDescriptor(object, key)?.value; // runs no getter
}

// Gives the depth of a value, or undefined if its text would take more than about room bytes.
// An object that is reached twice is charged twice, as it is printed twice.
function depthWithin(value, room) {
  const parents = new Set();
  let deepest = 0;
  function fits(each) {
    room -= ITEM_COST + 2 * parents.size + (typeof each === 'string' ? each.length : 0);
    deepest = Math.max(deepest, parents.size);
    if (room < 0 || deepest > MAX_DEPTH) return false;
    if (typeof each !== 'object' || each === null || parents.has(each) || types.isProxy(each)) return true;
    if (types.isArrayBufferView(each) || types.isAnyArrayBuffer(each)) return (room -= ITEM_COST * (each.length ?? each.byteLength)) >= 0;
    if (Array.isArray(each) && each.length * ITEM_COST > room) return false;
    parents.add(each);
    for (const member of membersOf(each)) if (!fits(member)) return false;
    parents.delete(each);
    return true;
  }
  return fits(value) ? deepest : undefined;
}

// Gives { text, cut }.
function inspectAll(value, room) {
  if (typeof value === 'string') return { text: inspect(value, { maxStringLength: room }), cut: value.length > room };
  let cut = false;
  const stylize = (text, style) => {
    cut ||= style === 'special' && !NOT_A_CUT.test(text);
    return text;
  };
  const depth = depthWithin(value, room);
  // The limits still hold for what only inspect() can see into, such as a promise or a proxy.
  const limits = depth === undefined ? OUTLINE : { depth: depth + OUTLINE.depth, maxArrayLength: room / ITEM_COST >> 0, maxStringLength: room };
  const text = inspect(value, { ...limits, stylize });
  return { text, cut: cut || CUT_SHORT.test(text) };
}

module.exports = { inspectAll };
