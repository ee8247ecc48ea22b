"""The functions that dagexec and streaQ run."""

import asyncio

WAIT_SECONDS = 0.1


async def wait(item: int) -> int:
    await asyncio.sleep(WAIT_SECONDS)
    return item


async def echo(item: int) -> int:
    return item
