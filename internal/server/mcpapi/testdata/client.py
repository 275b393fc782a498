"""Drives `sable mcp` with the official Python client. usage: client.py MODE SABLE"""

import asyncio
import base64
import os
import sys

from mcp import Client, StdioServerParameters


async def main(mode, command):
    def connect(timeout):
        server = StdioServerParameters(
            command=command, args=["mcp", "--timeout", timeout], env=dict(os.environ)
        )
        return Client(server, mode=mode)

    async with connect("10m") as client:

        async def python(code, **options):
            return await client.call_tool("execute_python", {"code": code}, **options)

        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert "edit_file" in tools and tools["execute_python"].input_schema["required"] == ["code"], tools

        await client.call_tool("write_file", {"path": "sales.csv", "content": "month,units\n1,12\n2,30\n"})
        result = await python("import pandas as pd\ndf = pd.read_csv('sales.csv')")
        assert not result.is_error, result
        result = await python("int(df.units.sum())")
        assert result.content[0].text == "42", result
        assert result.structured_content["results"] == [{"main": True, "data": {"text/plain": "42"}}], result

        result = await python("df.plot(x='month');")
        image = result.content[1]
        assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(b"\x89PNG"), result

        # The client gives up on an endless loop once it has heard that it is running.
        async def give_up(progress, total, message):
            if not (await client.call_tool("read_file", {"path": "looping"})).is_error:
                call.cancel()

        call = asyncio.create_task(
            python("open('looping', 'w')\nwhile True: pass", progress_callback=give_up)
        )
        await asyncio.wait([call])
        assert call.cancelled(), call
        result = await python("len(df)")
        assert result.content[0].text == "2", result

        for name, arguments in [("execute_python", {"code": "1/0"}), ("execute_python", {}), ("nope", {})]:
            assert (await client.call_tool(name, arguments)).is_error, (name, arguments)

    # The server's own time limit ends an endless loop too.
    async with connect("2s") as client:
        while (await python("x = 42")).structured_content["status"] == "timeout":
            pass  # a loaded machine starts Python slowly
        result = await python("while True: pass")
        assert result.is_error and result.structured_content["status"] == "timeout", result
        result = await python("x")
        assert result.content[0].text == "42", result
    print("done")


asyncio.run(main(*sys.argv[1:]))
