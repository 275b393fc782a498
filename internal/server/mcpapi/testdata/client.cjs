// Drives `sable mcp` with the official TypeScript client. usage: client.cjs MODE SABLE
const assert = require("node:assert/strict");
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

async function main(mode, command) {
  let client;
  async function connect(timeout) {
    await client?.close();
    client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
    await client.connect(new StdioClientTransport({ command, args: ["mcp", "--timeout", timeout], env: process.env }));
  }
  const call = (name, input, options) => client.callTool({ name, arguments: input }, { timeout: 300_000, ...options });
  const python = (code, options) => call("execute_python", { code }, options);
  try {
    await connect("10m");
    assert.ok((await client.listTools()).tools.some((tool) => tool.name === "edit_file"));

    await call("write_file", { path: "sales.csv", content: "month,units\n1,12\n2,30\n" });
    let result = await python("import pandas as pd\ndf = pd.read_csv('sales.csv')");
    assert.ok(!result.isError, result.content[0].text);
    result = await python("int(df.units.sum())");
    assert.equal(result.content[0].text, "42");
    assert.deepEqual(result.structuredContent.results, [{ main: true, data: { "text/plain": "42" } }]);

    const [, image] = (await python("df.plot(x='month');")).content;
    assert.equal(image.mimeType, "image/png");
    assert.equal(Buffer.from(image.data, "base64").toString("latin1", 1, 4), "PNG");

    // The client gives up on an endless loop once it has heard that it is running.
    const abort = new AbortController();
    const onprogress = async () => (await call("read_file", { path: "looping" })).isError || abort.abort("enough");
    await assert.rejects(python("open('looping', 'w')\nwhile True: pass", { onprogress, signal: abort.signal }), /enough/);
    assert.equal((await python("len(df)")).content[0].text, "2");

    // More than the client takes in one message.
    result = await python("import os, PIL.Image as I\nfor _ in range(8): display(I.frombytes('L', (1400, 1400), os.urandom(1400**2)))");
    assert.equal(result.content.length, 2);

    for (const [name, input] of [["execute_python", { code: "1/0" }], ["execute_python", {}], ["nope", {}]]) {
      assert.ok((await call(name, input)).isError, name);
    }

    // The server's own time limit ends an endless loop too.
    await connect("2s");
    while ((await python("x = 42")).structuredContent.status === "timeout"); // a loaded machine starts Python slowly
    result = await python("while True: pass");
    assert.ok(result.isError);
    assert.equal(result.structuredContent.status, "timeout");
    assert.equal((await python("x")).content[0].text, "42");
    console.log("done");
  } finally {
    await client.close();
  }
}

main(...process.argv.slice(2));
