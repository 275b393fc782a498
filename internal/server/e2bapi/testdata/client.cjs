// Drives a server with E2B's JavaScript SDKs.
//
// usage: node client.cjs [CASE...]
require('./loopback.cjs');
const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');
const { setTimeout: sleep } = require('node:timers/promises');
const e2b = require('e2b');
const { Sandbox: Interpreter } = require('@e2b/code-interpreter');

const { Sandbox } = e2b;
const same = assert.deepEqual;
const byName = !process.env.E2B_API_URL;

const made = [];
async function create(options, kind = Sandbox) {
  made.push(await kind.create(options));
  return made.at(-1);
}

async function until(what, holds) {
  for (const deadline = Date.now() + 60_000; !(await holds()); await sleep(20)) {
    assert(Date.now() < deadline, `gave up waiting for ${what}`);
  }
}

const shell = async (box, line, options) => (await box.commands.run(line, options)).stdout;
const secondsLeft = async (box) => ((await box.getInfo()).endAt - Date.now()) / 1000;
const names = (entries) => entries.map((entry) => entry.name);
const within = (value, low, high) => assert(low < value && value <= high, `${value} is not from ${low} to ${high}`);

const cases = {
  async lifecycle() {
    const metadata = { 'a b': 'c&d=%2B+é', run: randomUUID() };
    const box = await create({ metadata, envs: { WHO: 'me' }, timeoutMs: 1_000_000 });
    const info = await box.getInfo();
    same([info.sandboxId, info.templateId, info.state, info.metadata], [box.sandboxId, 'base', 'running', metadata]);
    within(await secondsLeft(box), 900, 1000);
    await box.setTimeout(500_000);
    const again = await Sandbox.connect(box.sandboxId, { timeoutMs: 100_000 });
    within(await secondsLeft(box), 400, 500);
    same(await shell(again, 'echo $WHO; pwd'), 'me\n/home/user\n');

    await box.files.write('big', new Blob([new Uint8Array(3 << 20)]));
    const last = (await box.getMetrics()).at(-1);
    same([last.cpuCount, last.memTotal], [1, 512 << 20]);
    within(last.diskUsed, (3 << 20) - 1, 16 << 20);

    const second = await create({ metadata });
    const ids = [];
    for (const pages = Sandbox.list({ query: { metadata }, limit: 1 }); pages.hasNext; ) {
      ids.push((await pages.nextItems()).map((found) => found.sandboxId));
    }
    same(ids, [[second.sandboxId], [box.sandboxId]]);

    const job = await box.commands.run('sleep 600', { background: true });
    same([await box.isRunning(), await box.kill()], [true, true]);
    await assert.rejects(job.wait(), e2b.SandboxNotRunningError);
    same([await box.isRunning(), await box.kill()], [false, false]);
    await assert.rejects(shell(box, 'true'), e2b.SandboxNotRunningError);
    await assert.rejects(Sandbox.connect(box.sandboxId), e2b.SandboxNotFoundError);
  },

  async pause() {
    const box = await create({}, Interpreter);
    await box.runCode('kept = 41');
    const job = await box.commands.run('cat', { background: true, stdin: true, timeoutMs: 0 });
    same([await box.pause(), await box.pause()], [true, false]);
    same([(await box.getInfo()).state, await box.isRunning()], ['paused', false]);
    await assert.rejects(shell(box, 'true'), e2b.SandboxNotRunningError);
    await box.connect();
    same((await box.runCode('kept + 1')).text, '42');
    await box.commands.sendStdin(job.pid, 'still here');
    await box.commands.closeStdin(job.pid);
    same((await job.wait()).stdout, 'still here');
  },

  async commands() {
    const box = await create();
    let [out, err] = ['', ''];
    const options = { envs: { X: '1' }, cwd: '/tmp', onStdout: (s) => void (out += s), onStderr: (s) => void (err += s) };
    await shell(box, 'echo é$X; pwd; echo oops >&2; cat', options);
    same([out, err], ['é1\n/tmp\n', 'oops\n']);
    await assert.rejects(shell(box, 'exit 3'), { name: 'CommandExitError', exitCode: 3, message: 'exit status 3' });
    await assert.rejects(shell(box, 'sleep 600', { timeoutMs: 200 }), e2b.TimeoutError);
    await until('the timeout to end the command', async () => !(await box.commands.list()).length);
    const many = Array.from({ length: 20 }, (_, i) => `${i}\n`);
    same(await Promise.all(many.map((line) => shell(box, `echo ${line}`))), many);

    const first = await box.commands.run('sort', { background: true, stdin: true });
    same((await box.commands.list()).find((p) => p.pid === first.pid).args.at(-1), 'sort');
    await first.disconnect();
    const job = await box.commands.connect(first.pid);
    await box.commands.sendStdin(job.pid, 'c\n');
    const feed = box.commands.streamInput(job.pid);
    await feed.send('b\n');
    await feed.send('a\n');
    await feed.close();
    await box.commands.closeStdin(job.pid);
    same((await job.wait()).stdout, 'a\nb\nc\n');

    const doomed = await box.commands.run('sleep 600', { background: true });
    same([await doomed.kill(), await doomed.kill()], [true, false]);
    await assert.rejects(doomed.wait(), { exitCode: -1 });
  },

  async terminal() {
    const box = await create();
    let seen = '';
    const options = { cols: 80, rows: 24, envs: { X: 'marked' }, onData: (data) => void (seen += Buffer.from(data)) };
    const first = await box.pty.create(options);
    await first.disconnect();
    const terminal = await box.pty.connect(first.pid, options);
    // As it prompts, readline sets the size that it has just read, which could undo a resize.
    const line = 'touch begun; until [ -e sized ]; do sleep .01; done; echo $X $(stty size); exit\n';
    await box.pty.sendInput(terminal.pid, Buffer.from(line));
    await box.commands.run('until [ -e begun ]; do sleep .01; done');
    await box.pty.resize(terminal.pid, { cols: 111, rows: 30 });
    await box.files.write('sized', '');
    await terminal.wait();
    assert.match(seen, /marked 30 111\r\n/);
    const other = await box.pty.create(options);
    same([await box.pty.kill(other.pid), await box.pty.kill(other.pid)], [true, false]);
  },

  async files() {
    const box = await create();
    const { files } = box;
    same((await files.write('a/b/é.txt', 'text', { metadata: { by: 'me' } })).path, '/home/user/a/b/é.txt');
    same(await files.read('~/a/b/é.txt'), 'text');
    const everyByte = Uint8Array.from({ length: 1 << 20 }, (_, i) => i);
    for (const options of [{}, { gzip: true }, { useOctetStream: true }]) {
      await files.write('/tmp/bytes', new Blob([everyByte]).stream(), options);
      assert(Buffer.from(everyByte).equals(await files.read('/tmp/bytes', { format: 'bytes' })));
      await files.remove('/tmp/bytes');
    }
    await files.writeFiles([{ path: 'a/one', data: '1' }, { path: '/home/user/a/two', data: '' }]);
    same(await new Response(await files.read('a/one', { format: 'stream' })).text(), '1');
    same((await files.read('a/two', { format: 'blob' })).size, 0);
    same([await files.makeDir('a/c/d'), await files.makeDir('a/c/d')], [true, false]);
    same((await files.rename('a/one', 'a/e/moved')).path, '/home/user/a/e/moved');
    same(names(await files.list('a', { depth: 2 })), ['b', 'é.txt', 'c', 'd', 'e', 'moved', 'two']);
    const info = await files.getInfo('a/b/é.txt');
    same([info.type, info.size, info.mode, info.owner, info.metadata], ['file', 4, 0o644, 'user', { by: 'me' }]);
    same(await files.exists('a'), true);
    await files.remove('a');
    same(await files.exists('a'), false);
    await assert.rejects(files.read('a'), e2b.FileNotFoundError);

    const body = new FormData();
    body.append('file', new Blob(['signed']));
    same((await fetch(await box.uploadUrl('up load', { useSignatureExpiration: 600 }), { method: 'POST', body })).status, 200);
    same(await (await fetch(await box.downloadUrl('up load'))).text(), 'signed');
    same((await fetch(await box.downloadUrl('up load', { useSignatureExpiration: -60 }))).status, 401);
  },

  async watch() {
    const box = await create();
    await box.files.makeDir('w');
    const events = new Map();
    const watch = await box.files.watchDir('w', (e) => void events.set(`${e.type} ${e.name}`, e), { recursive: true, includeEntry: true });
    await box.files.write('w/deep/file', '12345');
    await until('the write', () => events.has('write deep/file'));
    same(events.get('write deep/file').entry.size, 5);
    await box.files.remove('w/deep/file');
    await until('the removal', () => events.has('remove deep/file'));
    same([...events.keys()], ['create deep', 'create deep/file', 'write deep/file', 'remove deep/file']);
    await watch.stop();
    await assert.rejects(box.files.watchDir('missing', () => {}), e2b.FileNotFoundError);
  },

  async code() {
    const box = await create({ envs: { A: 'sandbox' } }, Interpreter);
    let out = '';
    await box.runCode("x = 20; print('é😀' * 50_000)", { onStdout: (message) => void (out += message.line) });
    assert(out === `${'é😀'.repeat(50_000)}\n`);
    same((await box.runCode('1 / 0')).error.name, 'ZeroDivisionError');
    await assert.rejects(box.runCode('while True: pass', { timeoutMs: 300 }), e2b.TimeoutError);
    const rich = await box.runCode("from PIL import Image; display(Image.new('RGB', (1, 1))); [x]");
    same([atob(rich.results[0].png).slice(1, 4), rich.text, rich.results[1].json], ['PNG', '[20]', [20]]);

    const context = await box.createCodeContext({ language: 'javascript', cwd: '/tmp' });
    same((await box.runCode('let y = process.env.A; y + process.cwd()', { context, envs: { A: 'cell' } })).text, 'cell/tmp');
    same((await box.runCode('y + process.env.A', { context })).text, 'cellsandbox');
    await box.restartCodeContext(context);
    same((await box.runCode('y', { context })).error.name, 'ReferenceError');
    same((await box.listCodeContexts()).at(-1), context);
    await box.removeCodeContext(context);
    await assert.rejects(box.runCode('1', { context }), e2b.NotFoundError);

    const killed = box.runCode("print('go'); import time; time.sleep(600)", { onStdout: () => void box.kill() });
    await assert.rejects(killed, /killed/);
  },

  async ports() {
    const box = await create(byName ? {} : { network: { allowPublicTraffic: true } });
    await box.files.write('page', 'served');
    await box.commands.run('python3 -m http.server 8123 --bind 127.0.0.1', { background: true });
    const url = `${byName ? 'https' : 'http'}://${box.getHost(8123)}/page`;
    const headers = byName ? { 'E2B-Traffic-Access-Token': box.trafficAccessToken } : {};
    await until('the page', async () => (await (await fetch(url, { headers })).text()) === 'served');
  },

  async refusals() {
    await assert.rejects(create({ apiKey: `e2b_${'0'.repeat(60)}` }), e2b.AuthenticationError);
    await assert.rejects(e2b.Volume.create('volume'), /does not support volumes/);
    const box = await create();
    await assert.rejects(box.createSnapshot(), /does not support snapshots/);
  },

  async users() {
    const box = await create();
    same(await shell(box, 'sudo id -un'), 'root\n');
    const body = new FormData();
    body.append('file', new Blob(['signed']));
    same((await fetch(await box.uploadUrl('file', { user: 'root' }), { method: 'POST', body })).status, 200);
    same((await box.files.getInfo('/root/file')).owner, 'root');
    const url = await box.downloadUrl('file', { user: 'root' });
    same(await (await fetch(url)).text(), 'signed');
    same((await fetch(url.replace('username=root', 'username=user'))).status, 401);
    let seen = '';
    const terminal = await box.pty.create({ cols: 80, rows: 24, user: 'root', onData: (data) => void (seen += Buffer.from(data)) });
    await box.pty.sendInput(terminal.pid, Buffer.from('echo $(id -u)$PWD; exit\n'));
    await terminal.wait();
    assert.match(seen, /0\/root\r\n/);
  },

  // It only reads the rules back, since a connection under this template would leave the machine.
  async network() {
    const box = await e2b.Sandbox.create('open', { network: { denyOut: [e2b.ALL_TRAFFIC] } });
    made.push(box);
    await box.updateNetwork({ allowOut: ['allowed.test'], denyOut: [e2b.ALL_TRAFFIC] });
    assert.deepEqual((await box.getInfo()).network.allowOut, ['allowed.test']);
    await assert.rejects(box.updateNetwork({ allowOut: ['10.0.0.0/8'] }), /more than the template allows/);
    await box.updateNetwork({});
    assert.equal((await box.getInfo()).allowInternetAccess, true);
  },
};

// It needs the image e2bdev/base, so it runs only when it is named.
async function build() {
  const { Template } = e2b;
  const fileContextPath = `${__dirname}/context`;
  const recipe = Template({ fileContextPath }).fromDockerfile(`${fileContextPath}/Dockerfile`);
  const built = await Template.build(recipe, 'site:v1', { tags: ['latest'] });
  same(built.tags, ['latest', 'v1']);
  made.push(await Sandbox.create('site:latest'));
  same(await shell(made[0], 'whoami; cat /etc/made copy; ls'), 'dev\nbuilt by root in / with /opt/own\nhello\ncopy\ndeep\n');
  await assert.rejects(Sandbox.create('site'), /no ready build with the tag default/);
  await assert.rejects(Template.build(Template().fromTemplate('site:v1').runCmd('echo why; exit 3'), 'bad'), /status 3.*why/s);
}

(async () => {
  let failed = false;
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(cases)) {
    try {
      await (name === 'build' ? build : cases[name])();
      console.log('ok', name);
    } catch (error) {
      failed = true;
      console.log('FAILED', name, error);
    }
    await Promise.all(made.splice(0).map((box) => box.kill()));
  }
  console.log(failed ? 'failed' : 'done');
  process.exit(Number(failed));
})();
