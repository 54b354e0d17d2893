"""A prompt reads standard input through an event loop, as prompt_toolkit does."""

import asyncio

import marks

CASE = {"causes": ["input-wait"]}


async def prompt():
    typed = asyncio.Event()
    asyncio.get_running_loop().add_reader(0, typed.set)
    print("Continue? [y/N]", flush=True)
    await typed.wait()


marks.culprit()
asyncio.run(prompt())
