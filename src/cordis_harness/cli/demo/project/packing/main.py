from typing import TypedDict

from cordis_sdk import CordisPlugin

plugin = CordisPlugin("packing", version="1.0.0")


class Weather(TypedDict):
    temperature: float
    condition: str


@plugin.method("packing.advise", idempotent=True)
async def advise(forecasts: list[Weather]) -> list[str]:
    """What to pack for weather given in Celsius."""
    wanted = {
        "a coat": any(day["temperature"] < 12 for day in forecasts),
        "an umbrella": any(day["condition"] == "rainy" for day in forecasts),
        "sunglasses": any(day["condition"] == "sunny" for day in forecasts),
    }
    return [thing for thing, needed in wanted.items() if needed]


if __name__ == "__main__":
    plugin.run()
