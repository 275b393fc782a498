// Rewrites a cell so that it can await and import at the top level, and declare again what an earlier cell declared.
//
// Each top-level name is declared globally once, and the cell's declarations become assignments inside an async function.
// Assignments to a const are guarded. Line numbers are kept.
'use strict';
const acorn = require('internal/deps/acorn/acorn/dist/acorn');
const { assignmentsTo, constants, declaredIn, guardedTarget, identifiersIn } = require('./sable_constants.cjs');
const { Array, JSON, Math, Object, Set, SyntaxError } = globalThis;

const OPTIONS = { ecmaVersion: 'latest', allowAwaitOutsideFunction: true, allowImportExportEverywhere: true, allowHashBang: true };
const IMPORT = '$mport'; // the global that stands for the keyword; as long as it, to keep columns
const SCOPES = /Function|StaticBlock|PropertyDefinition/;
// Node's fetch and any package look classes such as URL up in the global scope, so a cell's own URL is kept under an alias.
const CLASSES = new Set(Object.getOwnPropertyNames(globalThis).filter((name) => /^[A-Z]/.test(name)));
const alias = (name) => `$${name}$`;
const blank = (text) => text.replace(/[^\n]/g, ' ');

function parse(source, file) {
  if (/^\s*\{/.test(source) && /\}\s*$/.test(source)) {
    try {
      return [acorn.parse(`(${source})`, OPTIONS), `(${source})`];
    } catch {
      // A block, then, and not an object.
    }
  }
  try {
    return [acorn.parse(source, OPTIONS), source];
  } catch (cause) {
    if (!cause.loc) throw cause;
    const error = new SyntaxError(cause.message.replace(/ \(\d+:\d+\)$/, ''));
    error.stack = `SyntaxError: ${error.message}\n    at ${file}:${cause.loc.line}:${cause.loc.column + 1}`;
    throw error;
  }
}

function namesIn(pattern) {
  return identifiersIn(pattern).map((each) => each.name);
}

// Returns the names of CLASSES that this cell or an earlier one declares at its top level.
function takenClasses(program, declared) {
  const declarations = program.body.flatMap((node) => {
    const inner = node.declaration ?? node;
    return inner.type === 'ClassDeclaration' ? inner : (inner.declarations ?? []);
  });
  const names = declarations.flatMap((each) => namesIn(each.id));
  return new Set([...CLASSES].filter((name) => names.includes(name) || declared.has(alias(name))));
}

// Says whether an identifier is a variable, as opposed to the name of a property.
function isVariable(node, parent) {
  return parent.computed || parent.value === node || (parent.key !== node && parent.property !== node);
}

// Calls visit for each node, children first, saying whether the node is outside all functions.
function walk(node, parent, outside, visit) {
  const childrenOutside = outside && !SCOPES.test(node.type);
  for (const value of Object.values(node)) {
    for (const child of Array.isArray(value) ? value : [value]) {
      if (typeof child?.type === 'string') walk(child, node, childrenOutside, visit);
    }
  }
  visit(node, parent, outside);
}

// A text with replacements, which are given by positions in the original. What is added later at a position goes outside.
class Edits {
  #edits = [];
  constructor(source) {
    this.source = source;
  }
  replace(start, end, text) {
    this.#edits.push({ start, end, text, order: Infinity });
  }
  erase(start, end, text = '') {
    const spaces = blank(this.source.slice(start, end));
    this.replace(start, end, text + spaces.slice(0, text.length).replaceAll(' ', '') + spaces.slice(text.length));
  }
  before(at, text) {
    this.#edits.push({ start: at, end: at, text, order: 1e9 - this.#edits.length });
  }
  after(at, text) {
    this.#edits.push({ start: at, end: at, text, order: this.#edits.length });
  }
  *#applied() {
    let at = 0;
    for (const edit of this.#edits.sort((a, b) => a.start - b.start || a.order - b.order || b.end - a.end)) {
      if (edit.start < at) continue; // within a part that was erased
      yield edit;
      at = edit.end;
    }
  }
  toString() {
    let text = '';
    let at = 0;
    for (const edit of this.#applied()) {
      text += this.source.slice(at, edit.start) + edit.text;
      at = edit.end;
    }
    return text + this.source.slice(at);
  }
  // Gives the column in the original for one in the result. Both count from 1, as the line does.
  originalColumn(line, column) {
    const lineStart = this.source.split('\n', line - 1).reduce((sum, each) => sum + each.length + 1, 0);
    let at = lineStart + column - 1;
    for (const { start, end, text } of this.#applied()) {
      if (start >= lineStart && start < at) at = Math.max(start, at - text.length + end - start);
    }
    return at - lineStart + 1;
  }
}

function assignInstead(edits, node, parent) {
  const keywordEnd = node.start + node.kind.length;
  if (parent.left === node) return edits.erase(node.start, keywordEnd); // for (var x of y)
  // No statement continues with "!", so the line before needs no semicolon.
  edits.erase(node.start, keywordEnd, '!(');
  for (const each of node.declarations) {
    if (!each.init && node.kind === 'let') edits.after(each.end, '=void 0');
  }
  const ended = parent.init === node || edits.source[node.end - 1] === ';';
  edits.after(node.declarations.at(-1).end, ended ? ')' : ');');
}

function importInstead(edits, node, variable) {
  const nameOf = (key) => key.name ?? key.value;
  const attributes = Object.fromEntries((node.attributes ?? []).map(({ key, value }) => [nameOf(key), value.value]));
  const wanted = node.specifiers.map((each) =>
    each.type === 'ImportNamespaceSpecifier' ? null : each.imported ? nameOf(each.imported) : 'default',
  );
  const targets = node.specifiers.map((each) => variable(each.local.name));
  const args = JSON.stringify([node.source.value, attributes, wanted]);
  edits.erase(node.start, node.end, `;[${targets}]=await ${IMPORT}.bindings(...${args});`);
  return targets;
}

// Returns two scripts. `prelude` declares the cell's functions and those of its names that `declared` (a Map from a name to
// 'let' or 'var') lacks, which are listed in `fresh`. `body` starts one line early, and gives an async function. That takes a
// filter for whatever it awaits, and resolves to an array of the last expression, if there is one.
// `isConstant` maps each name that the cell declares to whether it is a constant. `placeOf` finds a place of the body in code.
function rewrite(code, file, declared) {
  const [program, source] = parse(code, file);
  const body = new Edits(source);
  const prelude = new Edits(source);
  const fresh = { let: new Set(), var: new Set() };
  const taken = takenClasses(program, declared);
  const variable = (name) => (taken.has(name) ? alias(name) : name);
  const declare = (kind, names) => names.map(variable).forEach((name) => declared.has(name) || fresh[kind].add(name));
  const isTop = (parent) => parent === program || parent.type.startsWith('Export');
  const tops = new Set(program.body.map((node) => node.declaration ?? node));
  const isConstant = declaredIn(program);
  const guarded = assignmentsTo(program, (name) => isConstant.get(name) ?? constants.has(name));
  let copied = 0; // the prelude holds only functions, each where it was

  if (source.startsWith('#!')) body.replace(0, 2, '//');
  walk(program, null, true, (node, parent, outside) => {
    if (node.type === 'ImportExpression' || (node.type === 'MetaProperty' && node.meta.name === 'import')) {
      for (const edits of [body, prelude]) edits.replace(node.start, node.start + IMPORT.length, IMPORT);
    }
    const keepsName = parent?.type === 'ClassDeclaration' && parent.id === node && tops.has(parent);
    for (const edits of taken.size || guarded.size ? [body, prelude] : []) {
      if (guarded.has(node)) {
        edits.replace(node.start, node.end, guardedTarget(node.name, variable(node.name)));
      } else if (node.type === 'Identifier' && taken.has(node.name) && isVariable(node, parent) && !keepsName) {
        edits.replace(node.start, node.end, alias(node.name));
      } else if (node.shorthand && (taken.has(node.key.name) || guarded.has(node.value.left ?? node.value))) {
        edits.before(node.start, `${node.key.name}:`);
      }
    }
    if (!outside) return;
    if (node.type === 'AwaitExpression') {
      body.after(node.start + 'await'.length, ' $sable(');
      body.after(node.end, ')');
    } else if (node.type === 'VariableDeclaration' && (node.kind === 'var' || (isTop(parent) && !node.kind.includes('using')))) {
      declare(node.kind === 'var' ? 'var' : 'let', node.declarations.flatMap((each) => namesIn(each.id)));
      assignInstead(body, node, parent);
    } else if (node.type === 'ClassDeclaration' && isTop(parent) && node.id) {
      declare('let', [node.id.name]);
      body.before(node.start, `${variable(node.id.name)}=`);
      body.after(node.end, ';');
    } else if (node.type === 'FunctionDeclaration' && isTop(parent) && node.id) {
      declare('var', [node.id.name]);
      body.erase(node.start, node.end, ';');
      prelude.erase(copied, node.start);
      copied = node.end;
      if (declared.get(variable(node.id.name)) === 'let') {
        prelude.before(node.start, `${variable(node.id.name)}=`);
        prelude.erase(node.id.start, node.id.end);
        prelude.after(node.end, ';');
      }
    } else if (node.type === 'ImportDeclaration' && parent === program) {
      declare('let', importInstead(body, node, variable));
    } else if (/^Export.*Declaration$/.test(node.type)) {
      // Everything is visible to later cells already.
      if (!node.declaration) body.erase(node.start, node.end, ';');
      else if (node.type === 'ExportNamedDeclaration' || node.declaration.id) body.erase(node.start, node.declaration.start, ';');
      else body.erase(node.start, source.indexOf('default', node.start) + 'default'.length, ';void');
    }
  });
  prelude.erase(copied, source.length);

  const last = program.body.findLast((node) => node.type !== 'EmptyStatement');
  if (last?.type === 'ExpressionStatement') {
    // A promise is awaited, since `main()` means "run it", unless the cell is storing it.
    body.before(last.start, `;return[${last.expression.type === 'AssignmentExpression' ? '' : 'await'}(`);
    body.after(source[last.end - 1] === ';' ? last.end - 1 : last.end, ')]');
  }
  const strict = program.body.some((node) => node.directive === 'use strict') ? "'use strict';" : '';
  const declarations = ['let', 'var'].filter((kind) => fresh[kind].size).map((kind) => `;${kind} ${[...fresh[kind]]}`);
  return {
    prelude: copied || declarations.length ? `${strict}\n${prelude}\n${declarations.join('')}` : '',
    body: `(async($sable)=>{${strict}\n${body}\n})`,
    fresh,
    isConstant,
    placeOf: (line, column) => [line, body.originalColumn(line, column)],
  };
}

module.exports = { rewrite, IMPORT };
