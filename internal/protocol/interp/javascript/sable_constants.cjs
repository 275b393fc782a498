// Keeps a cell's top-level constants constant. Underneath they are variables, so that a later cell can declare them again.
// Each assignment to one is therefore found when a cell is rewritten, and checked when it runs.
'use strict';
const { Map, Object, Set, TypeError } = globalThis;

const GUARD = '$const'; // the global by which cells reach guard
const constants = new Set(); // the names whose latest declaration is a const or an import

// Returns what stands in for a variable as the target of an assignment.
function guard(name, read, write) {
  return {
    get value() {
      return read();
    },
    set value(value) {
      if (constants.has(name)) throw new TypeError('Assignment to constant variable.');
      write(value);
    },
  };
}

function guardedTarget(name, variable) {
  return `${GUARD}('${name}',()=>${variable},${variable}$=>${variable}=${variable}$).value`;
}

function childrenOf(node) {
  return Object.values(node).flat().filter((child) => typeof child?.type === 'string');
}

function identifiersIn(pattern) {
  if (!pattern) return [];
  if (pattern.type === 'Identifier') return [pattern];
  return (pattern.properties ?? pattern.elements ?? [pattern.value ?? pattern.left ?? pattern.argument]).flatMap(identifiersIn);
}

// Returns the patterns that a statement declares in its block. A var is not among them.
function blockPatterns(node) {
  if (node?.type === 'VariableDeclaration') return node.kind === 'var' ? [] : node.declarations.map((each) => each.id);
  return node?.type.endsWith('Declaration') ? [node.id] : [];
}

// Returns the patterns that are declared anywhere below node for the whole of the function around it.
function hoistedPatterns(node, withFunctions = true) {
  return childrenOf(node).flatMap((child) => {
    if (child.type === 'FunctionDeclaration' && withFunctions) return [child.id];
    if (/Function|Class/.test(child.type)) return [];
    return child.kind === 'var' ? child.declarations.map((each) => each.id) : hoistedPatterns(child, withFunctions);
  });
}

// Returns the patterns of the variables that are local to node.
function localPatterns(node) {
  switch (node.type) {
    case 'FunctionDeclaration':
      return [...node.params, ...hoistedPatterns(node)];
    case 'FunctionExpression':
    case 'ArrowFunctionExpression':
      return [node.id, ...node.params, ...hoistedPatterns(node)];
    case 'StaticBlock':
      return [...node.body.flatMap(blockPatterns), ...hoistedPatterns(node)];
    case 'BlockStatement':
      return node.body.flatMap(blockPatterns);
    case 'SwitchStatement':
      return node.cases.flatMap((each) => each.consequent).flatMap(blockPatterns);
    case 'ForStatement':
    case 'ForInStatement':
    case 'ForOfStatement':
      return blockPatterns(node.init ?? node.left);
    case 'CatchClause':
      return [node.param];
    default:
      return [];
  }
}

function targetOf(node) {
  if (node.type === 'UpdateExpression') return node.argument;
  return /^(AssignmentExpression|For(In|Of)Statement)$/.test(node.type) ? node.left : null;
}

// Returns the identifiers by which a program assigns to the global variables that isConstant accepts.
function assignmentsTo(program, isConstant) {
  const found = new Set();
  const search = (node, isWanted) => {
    if (node.type === 'WithStatement') return; // any name in it may be a property
    const locals = new Set(localPatterns(node).flatMap(identifiersIn).map((each) => each.name));
    const isWantedHere = locals.size ? (name) => !locals.has(name) && isWanted(name) : isWanted;
    for (const each of identifiersIn(targetOf(node))) if (isWantedHere(each.name)) found.add(each);
    for (const child of childrenOf(node)) search(child, isWantedHere);
  };
  search(program, isConstant);
  return found;
}

// Returns a Map from each name that a program declares globally to whether it is a constant.
function declaredIn(program) {
  const names = new Map(hoistedPatterns(program, false).flatMap(identifiersIn).map((each) => [each.name, false]));
  for (const statement of program.body) {
    const node = statement.declaration ?? statement;
    const isImport = node.type === 'ImportDeclaration';
    const patterns = isImport ? node.specifiers.map((each) => each.local) : blockPatterns(node);
    for (const each of patterns.flatMap(identifiersIn)) names.set(each.name, isImport || node.kind === 'const');
  }
  return names;
}

module.exports = { GUARD, assignmentsTo, constants, declaredIn, guard, guardedTarget, identifiersIn };
