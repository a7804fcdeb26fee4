"""Gentle traffic with some faults, so that the dashboard has something to show."""

import asyncio
import random

from cordis_harness.cli.demo.stage import Stage

_CITIES = ["Hangzhou", "Oslo", "Lisbon", "Nairobi", "Lima", "Osaka"] * 3 + ["Atlantis", "Limbo"]


async def keep_calling(stage: Stage) -> None:
    while True:
        city, luck = random.choice(_CITIES), random.random()
        if luck < 0.3:
            await stage.trip(random.choice(_CITIES), city)
        else:
            await stage.forecast(city=city, unit="kelvin" if luck > 0.97 else "celsius")
        await asyncio.sleep(0.15)
