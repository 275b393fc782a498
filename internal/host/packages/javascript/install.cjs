// Builds a package layer, inside the installer's sandbox: install.cjs FOLDER PACKAGE...
// The working directory has npmrc, which names the registry, and settings.json.
'use strict';
const { spawnSync } = require('child_process');
const fs = require('fs');
const path = require('path');

const [folder, ...packages] = process.argv.slice(2);
const settings = JSON.parse(fs.readFileSync('settings.json', 'utf8'));
const DAY = 24 * 60 * 60 * 1000;

// An image's variable would win over npmrc.
const configured = [...Object.keys(settings), ...fs.readFileSync('npmrc', 'utf8').split('\n').map((line) => line.split('=')[0])];
const aboutScripts = ['ignore-scripts', 'allow-scripts', 'strict-allow-scripts', 'dangerously-allow-all-scripts'];
for (const variable of Object.keys(process.env)) {
  const name = /^npm_config_(.*)/i.exec(variable)?.[1].toLowerCase().replace(/_/g, '-');
  if (configured.includes(name) || aboutScripts.includes(name)) delete process.env[variable];
}

// 78 tells Sable that the last line has the remedy, and 79 that npm is too old.
function refuse(message, status = 78) {
  console.error(message);
  process.exit(status);
}

function npm(args, stdout) {
  const places = [`--prefix=${folder}`, `--userconfig=${path.resolve('npmrc')}`, `--cache=${path.resolve('cache')}`];
  const ran = spawnSync('npm', [...places, ...args], { stdio: ['ignore', stdout, 'inherit'], encoding: 'utf8' });
  if (ran.error) throw ran.error;
  if (ran.status !== 0) process.exit(ran.status ?? 1);
  return ran.stdout;
}

let defaults;
// npm takes a setting that it does not know without an error.
function knows(name) {
  defaults = defaults ?? JSON.parse(npm(['config', 'list', '--json'], 'pipe'));
  return name in defaults;
}

const isOn = (name) => name in settings && settings[name] !== 'false';
const tooOld = (name) => `the image's npm is too old for ${name}, which your npm configuration sets`;

// npm would warn of a bad value, and go on without the setting.
function checkValues() {
  const expect = (name, isValid, example) => {
    if (name in settings && !isValid(settings[name])) refuse(`npm's ${name} is ${JSON.stringify(settings[name])}; set it to ${example}`);
  };
  expect('before', (value) => !Number.isNaN(Date.parse(value)), 'a date such as 2026-01-31');
  expect('min-release-age', (value) => Number(value) >= 0, 'a number of days');
  for (const source of ['git', 'remote', 'file', 'directory']) expect(`allow-${source}`, (value) => ['all', 'none', 'root'].includes(value), 'all, none or root');
  for (const name of ['ignore-scripts', 'strict-allow-scripts', 'dangerously-allow-all-scripts', 'engine-strict', 'strict-peer-deps']) {
    expect(name, (value) => ['true', 'false', '1', '0'].includes(value), 'true or false');
    if (name in settings) settings[name] = String(['true', '1'].includes(settings[name]));
  }
}

// Every npm has `before`. One that lacks min-release-age-exclude holds those packages back too, which is safe.
function settleAge() {
  const days = Number(settings['min-release-age']);
  if (days > 0 && !('before' in settings)) settings.before = new Date(Date.now() - days * DAY).toISOString();
  delete settings['min-release-age'];
}

// Scripts run, here in a sandbox, unless the user has restricted them. A script that is not allowed
// must fail the installation, since npm would skip it and leave its package incomplete.
// It returns true if this npm cannot do that, and so is to run none.
function settleScripts() {
  const isRestricted = 'allow-scripts' in settings || isOn('strict-allow-scripts') || settings['dangerously-allow-all-scripts'] === 'false';
  if (isOn('ignore-scripts')) return false;
  if (!isRestricted || isOn('dangerously-allow-all-scripts')) {
    settings['dangerously-allow-all-scripts'] = 'true';
    return false;
  }
  const canRestrict = knows('strict-allow-scripts');
  settings[canRestrict ? 'strict-allow-scripts' : 'ignore-scripts'] = 'true';
  return !canRestrict;
}

function readLog() {
  return fs.readdirSync('logs').map((name) => fs.readFileSync(path.join('logs', name), 'utf8')).join('\n');
}

// npm leaves out an optional package whatever went wrong. That is right for one that cannot be built or
// is for another platform. After a failed download it would cache, say, esbuild without its program.
function checkDownloads(locked) {
  const log = readLog();
  const outcomes = new Map();
  for (const [, status, url] of log.matchAll(/^\d+ http fetch GET (?:(\d+) )?(http\S+)/gm)) outcomes.set(url, Number(status ?? 0));
  const unreached = [...outcomes].filter(([url, status]) => status === 0 || (status >= 400 && (status !== 404 || url.endsWith('.tgz'))));
  const lost = unreached.map(([url]) => decodeURIComponent(new URL(url).pathname));
  if (!/^\d+ info run .* code: (?!0\b)/m.test(log)) {
    for (const [place, { resolved, os, cpu }] of locked) {
      if ((os || cpu) && outcomes.has(resolved) && !fs.existsSync(path.join(folder, place))) lost.push(place);
    }
  }
  if (lost.length > 0) {
    console.error(`npm went on without an optional package, since it could not download ${lost[0]}`);
    process.exit(1);
  }
}

checkValues();
settleAge();
const mustHaveNoScripts = settleScripts();
for (const name of ['allow-git', 'allow-remote', 'allow-file', 'allow-directory']) {
  if (name in settings && settings[name] !== 'all' && !knows(name)) refuse(tooOld(name), 79);
}
// npm 12 takes a file on any other host than the registry's for remote, and refuses it by default.
// The installer reaches only hosts that the user has named, so that default has nothing to add.
settings['allow-remote'] = settings['allow-remote'] ?? 'all';
fs.appendFileSync('npmrc', Object.entries(settings).map(([name, value]) => `${name}=${JSON.stringify(value)}\n`).join(''));
fs.mkdirSync('logs');
npm([
  'install', '--loglevel=http', `--logs-dir=${path.resolve('logs')}`, '--logs-max=100', '--package-lock',
  '--no-audit', '--no-fund', '--no-progress', '--fetch-retries=1', '--fetch-retry-mintimeout=1000', '--', ...packages,
], 'inherit');

const locked = Object.entries(JSON.parse(fs.readFileSync(path.join(folder, 'package-lock.json'), 'utf8')).packages ?? {});
checkDownloads(locked);
const scripted = locked.find(([place, { hasInstallScript }]) => hasInstallScript && fs.existsSync(path.join(folder, place)));
if (mustHaveNoScripts && scripted) refuse(`${scripted[0]} has an install script, and ${tooOld('allow-scripts')}`, 79);
