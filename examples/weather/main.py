from datetime import UTC, datetime

from cordis_sdk import CordisError, CordisPlugin, register_method

plugin = CordisPlugin()
SAMPLES = {"beijing": (2, "sunny"), "shanghai": (9, "cloudy"), "hangzhou": (8, "rainy")}


@register_method("weather.forecast")
async def forecast(params: dict) -> dict:
    if params["city"].lower() not in SAMPLES:
        raise CordisError(404, f"No sample for this city; try {', '.join(SAMPLES)}")
    celsius, condition = SAMPLES[params["city"].lower()]
    degrees = celsius * 9 / 5 + 32 if params.get("unit") == "fahrenheit" else celsius
    return {"temperature": degrees, "condition": condition, "timestamp": datetime.now(UTC)}


if __name__ == "__main__":
    plugin.run()
