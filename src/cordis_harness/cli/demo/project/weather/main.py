import asyncio
import random
from typing import Any

from cordis_sdk import CordisError, CordisPlugin, register_method

plugin = CordisPlugin()


@register_method("weather.forecast")
async def forecast(params: dict[str, Any]) -> dict[str, Any]:
    await asyncio.sleep(random.lognormvariate(-4.5, 0.7))  # as if it asked a weather service
    if params["city"] == "Atlantis":
        raise CordisError(-32001, "The station in Atlantis does not answer")
    if params["city"] == "Limbo":
        return {"temperature": "mild", "condition": "cloudy"}
    city = random.Random(params["city"])
    celsius = city.randint(-5, 32)
    return {
        "temperature": celsius * 9 / 5 + 32 if params.get("unit") == "fahrenheit" else celsius,
        "condition": city.choice(["sunny", "cloudy", "rainy"]),
    }


if __name__ == "__main__":
    plugin.run()
