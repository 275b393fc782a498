// Turns TypeScript into JavaScript, with Node's own compiler or with an npm package. Types are not checked.
'use strict';
const fs = require('fs');
const Module = require('module');
const path = require('path');
const acorn = require('internal/deps/acorn/acorn/dist/acorn');
// A cell's variables are global, and may take any of these names.
const { Buffer, Error, JSON, Set, SyntaxError, encodeURIComponent, parseInt, process } = globalThis;

const INLINE_MAP = '\n//# sourceMappingURL=data:application/json;base64,';
const TARGET = 'es2022'; // which Node 18 runs, and which has neither decorators nor `using`

function syntaxError(message, file, line, column = 1) {
  const error = new SyntaxError(message);
  error.stack = `SyntaxError: ${message}\n    at ${file}:${line}:${column}`;
  return error;
}

// Each compiler gives { code, map }, where there is no map if all is where it was. It gives nothing for what it cannot do.

function withNode(source, file, mode) {
  const { emitWarning } = process;
  process.emitWarning = () => {}; // that this is experimental
  try {
    const text = Module.stripTypeScriptTypes(source, { mode, sourceMap: mode === 'transform' });
    const at = mode === 'transform' ? text.lastIndexOf(INLINE_MAP) : -1;
    return at < 0 ? { code: text } : { code: text.slice(0, at), map: Buffer.from(text.slice(at + INLINE_MAP.length), 'base64').toString() };
  } catch (error) {
    // The other errors are of a mode or a syntax that this Node lacks.
    if (error.code !== 'ERR_INVALID_TYPESCRIPT_SYNTAX') return undefined;
    throw syntaxError(error.message, file, /^.*:(\d+)\n/.exec(error.stack)?.[1] ?? 1);
  } finally {
    process.emitWarning = emitWarning;
  }
}

// Up to version 6, the package typescript is a library.
function withLibrary(ts, source, file) {
  const module = ts.ModuleKind.Preserve ?? ts.ModuleKind.ESNext;
  const keepImports = parseInt(ts.version) < 5 ? { preserveValueImports: true } : { verbatimModuleSyntax: true };
  const compilerOptions = { target: TARGET, module, moduleDetection: 'force', sourceMap: true, ...keepImports };
  const { outputText, sourceMapText, diagnostics } = ts.transpileModule(source, { compilerOptions, reportDiagnostics: true });
  const fault = diagnostics.find((each) => each.file);
  if (!fault) return { code: outputText, map: sourceMapText };
  const { line, character } = fault.file.getLineAndCharacterOfPosition(fault.start);
  throw syntaxError(ts.flattenDiagnosticMessageText(fault.messageText, '\n'), file, line + 1, character + 1);
}

// From version 7, it is a program.
function withProgram(folder, source, file) {
  const cwd = fs.mkdtempSync(path.join(require('os').tmpdir(), 'typescript-'));
  try {
    const compilerOptions = {
      ...{ target: TARGET, module: 'preserve', moduleDetection: 'force', sourceMap: true, verbatimModuleSyntax: true },
      ...{ noCheck: true, noResolve: true, lib: ['es5'], types: [] },
    };
    fs.writeFileSync(`${cwd}/tsconfig.json`, JSON.stringify({ compilerOptions }));
    fs.writeFileSync(`${cwd}/code.ts`, source);
    const ran = require('child_process').spawnSync(process.execPath, [`${folder}/bin/tsc`, '--pretty', 'false'], { cwd, encoding: 'utf8' });
    const [, line, column, message] = /^code\.ts\((\d+),(\d+)\): error TS\d+: (.*)/m.exec(ran.stdout) ?? [];
    if (message) throw syntaxError(message, file, line, column);
    if (!fs.existsSync(`${cwd}/code.js`)) throw new Error(`${folder}/bin/tsc failed: ${ran.error ?? ran.signal ?? ran.stdout + ran.stderr}`);
    return { code: fs.readFileSync(`${cwd}/code.js`, 'utf8'), map: fs.readFileSync(`${cwd}/code.js.map`, 'utf8') };
  } finally {
    fs.rmSync(cwd, { recursive: true, force: true });
  }
}

// The package esbuild comes with tsx and many other tools.
function withEsbuild(esbuild, source, file) {
  try {
    const tsconfigRaw = { compilerOptions: { verbatimModuleSyntax: true } };
    return esbuild.transformSync(source, { loader: 'ts', target: TARGET, supported: { 'import-attributes': true }, sourcemap: true, tsconfigRaw });
  } catch (error) {
    const { text, location } = error.errors?.[0] ?? {};
    throw location ? syntaxError(text, file, location.line, location.column + 1) : error;
  }
}

// Looks where require() would, and among the global packages. require() itself remembers a package as missing.
function findPackage(name, from) {
  const prefixes = [process.env.NPM_CONFIG_PREFIX, path.join(process.execPath, '../..'), '/usr/local'].filter((each) => each);
  const folders = [...Module._nodeModulePaths(from), ...Module._nodeModulePaths(process.cwd()), ...Module.globalPaths];
  folders.push(...prefixes.map((prefix) => `${prefix}/lib/node_modules`));
  return folders.map((folder) => path.join(folder, name)).find((folder) => fs.existsSync(`${folder}/package.json`));
}

function withPackage(source, file) {
  const from = path.dirname(path.resolve(file));
  const typescript = findPackage('typescript', from);
  const library = `${typescript}/lib/typescript.js`;
  if (typescript) return fs.existsSync(library) ? withLibrary(require(library), source, file) : withProgram(typescript, source, file);
  const esbuild = findPackage('esbuild', from);
  return esbuild && withEsbuild(require(esbuild), source, file);
}

function parse(code, sourceType, onToken) {
  const lenient = { allowHashBang: true, allowReturnOutsideFunction: true };
  try {
    return acorn.parse(code, { ecmaVersion: 'latest', sourceType, onToken, ...lenient });
  } catch {
    return undefined;
  }
}

function noCompiler() {
  const lack = Module.stripTypeScriptTypes ? 'enums, namespaces and parameter properties' : 'TypeScript';
  const error = new Error(`Node ${process.versions.node} needs the npm package typescript to run ${lack}, and it is not installed`);
  error.name = 'NoTypeScriptError'; // by which the host gives its hint
  error.stack = `${error.name}: ${error.message}`;
  return error;
}

// Gives { code, map }, where map is a source map's payload, or is absent if all is where it was. Every import is kept.
function compile(source, file) {
  const own = Module.stripTypeScriptTypes && (withNode(source, file, 'strip') ?? withNode(source, file, 'transform'));
  const leavesDecorators = own && own.code.includes('@') && !parse(own.code, 'module') && !parse(own.code, 'script');
  const made = (own && !leavesDecorators ? own : withPackage(source, file)) ?? own;
  if (!made) throw noCompiler();
  if (!made.map) return made;
  // The compilers add this export to mark a module, which would make an ES module of a CommonJS one.
  const code = made.code.replace(/(^export \{\s*\};\s*)?(^\/\/# sourceMappingURL=.*\s*)?$(?![^])/m, '');
  return { code, map: { ...JSON.parse(made.map), sources: [file], sourcesContent: [source] } };
}

// Blanks the named imports that nothing uses and that mayBeType accepts, since a module exports no types when it runs.
function dropUnusedImports(code, mayBeType = () => true) {
  const names = [];
  const program = parse(code, 'module', (token) => token.type.label === 'name' && names.push(token));
  const imports = program?.body.filter((node) => node.type === 'ImportDeclaration') ?? [];
  const isImported = (token) => imports.some((node) => node.start <= token.start && token.start < node.end);
  const used = new Set(names.filter((token) => !isImported(token)).map((token) => token.value));
  const isUnused = ({ type, local }) => type === 'ImportSpecifier' && !used.has(local.name) && mayBeType(local.name);
  const blank = (start, end) => (code = code.slice(0, start) + code.slice(start, end).replace(/[^\r\n]/g, ' ') + code.slice(end));
  for (const node of imports) {
    const unused = node.specifiers.filter(isUnused);
    for (const each of unused) blank(each.start, each.end + /^(\s*,)?/.exec(code.slice(each.end, node.end))[0].length);
    // All that is left of an import of types, which may be of a package that has nothing else.
    if (unused.length === node.specifiers.length && code.slice(node.start, node.source.start).includes('{')) blank(node.start, node.end);
  }
  return code;
}

// Most projects compile import to require, so their files mix the two. Gives an import of the names that such a file lacks.
function commonJSNames(code, file) {
  const program = /\b(require|module|__dirname|__filename)\b/.test(code) && parse(code, 'module');
  if (!program) return '';
  const declared = require('./sable_constants.cjs').declaredIn(program);
  const lacks = (name) => code.includes(name) && !declared.has(name) && !code.includes(`typeof ${name}`);
  const names = ['require', 'module', '__dirname', '__filename'].filter(lacks);
  const lender = `import { createRequire } from 'node:module'; import { realpathSync } from 'node:fs';
    export const [__filename, __dirname] = ${JSON.stringify([file, path.dirname(file)])};
    export const require = createRequire(__filename), module = Object.freeze({ filename: __filename });
    if (process.argv[1] && realpathSync(process.argv[1]) === __filename) require.main = module;`;
  return names.length ? `\nimport { ${names} } from ${JSON.stringify(`data:text/javascript,${encodeURIComponent(lender)}`)};` : '';
}

// Gives { source, format } for one of Node's loaders. Its extension, or else its syntax, says what kind of module a file is.
function compileFile(file) {
  const { code, map } = compile(fs.readFileSync(file, 'utf8').replace(/^\uFEFF/, ''), file);
  const isModule = file.endsWith('.mts') || (!parse(code, 'script') && /\b(import|export|await)\b/.test(code));
  const inlineMap = map ? INLINE_MAP + Buffer.from(JSON.stringify(map)).toString('base64') : '';
  return { source: (isModule ? dropUnusedImports(code) + commonJSNames(code, file) : code) + inlineMap, format: isModule ? 'module' : 'commonjs' };
}

module.exports = { compile, compileFile, dropUnusedImports };
//# sourceURL=node:typescript
