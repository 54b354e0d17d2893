"""The task that was to set the flag has failed. Another keeps the event loop at full speed."""

import asyncio
import types

import marks

CASE = {"causes": ["no-progress"]}


async def main(model):
    marks.culprit()
    while not model.is_loaded:
        await asyncio.sleep(0)


asyncio.run(main(types.SimpleNamespace(is_loaded=False)))
