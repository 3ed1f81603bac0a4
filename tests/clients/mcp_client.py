"""The official Python client. Takes its mode, and then a URL and a key, or a command."""

import asyncio
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

mode, first, *rest = sys.argv[1:]


def transport():
    if first.startswith("http"):
        web = httpx2.AsyncClient(headers={"Authorization": f"Bearer {rest[0]}"}, timeout=60)
        return streamable_http_client(first, http_client=web)
    return stdio_client(StdioServerParameters(command=first, args=rest, env=dict(os.environ)))


async def main():
    async with Client(transport(), mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["read_file"].annotations.read_only_hint
        ran = await client.call_tool("run", {"command": "echo $((6*7)) | tee answer; exit 3"})
        assert (ran.structured_content["output"], ran.structured_content["exit_code"]) == ("42\n", 3)
        assert (await client.call_tool("read_file", {"path": "answer"})).content[0].text == "42\n"
        assert (await client.call_tool("read_file", {"path": "none"})).is_error

        async def sleepers():
            counted = await client.call_tool("run", {"command": "cat /proc/[0-9]*/comm 2>&1 | grep -cx sleep"})
            return int(counted.structured_content["output"])

        waiting = asyncio.create_task(client.call_tool("run", {"command": "sleep 600; true"}))
        while not await sleepers():
            pass
        waiting.cancel()
        while await sleepers():
            pass
        print(client.protocol_version)


asyncio.run(main())
