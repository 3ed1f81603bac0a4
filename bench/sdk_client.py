"""Times a sandbox's life through E2B's Python SDK. Takes `sync` or `async`; sdk_client.mjs is its twin.

Each line of input is a number of clients, of lives for each, of milliseconds between those, and of seconds after
which they stop anyway. The answer is one line, with each life's time in microseconds, or -1 if it failed.
"""

import asyncio
import sys
import time

from e2b import AsyncSandbox, Sandbox


async def live() -> str:
    if sys.argv[1] == "sync":
        box = Sandbox.create()
        said = box.commands.run("echo here").stdout
        return said if box.kill() else ""
    other = await AsyncSandbox.create()
    said = (await other.commands.run("echo here")).stdout
    return said if await other.kill() else ""


async def client(lives: int, gap_ms: int, end: float) -> list[int]:
    times: list[int] = []
    while len(times) < lives and time.perf_counter() < end:
        await asyncio.sleep(gap_ms / 1000)
        began = time.perf_counter()
        (said,) = await asyncio.gather(live(), return_exceptions=True)
        times.append(int((time.perf_counter() - began) * 1e6) if said == "here\n" else -1)
        if said != "here\n":
            print(repr(said), file=sys.stderr)
    return times


async def main() -> None:
    for line in sys.stdin:
        clients, lives, gap_ms, seconds = map(int, line.split())
        end = time.perf_counter() + seconds
        found = await asyncio.gather(*(client(lives, gap_ms, end) for _ in range(clients)))
        print(*(one for times in found for one in times), flush=True)


asyncio.run(main())
