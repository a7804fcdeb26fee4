import asyncio
from pathlib import Path
from typing import TypedDict

from cordis_sdk import CordisPlugin

plugin = CordisPlugin("packing", version="1.0.0")
ORDERS = Path(__file__).with_name("orders.txt")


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


class Order(TypedDict):
    order: int


@plugin.method("packing.order")
def place_order(item: str, price: float) -> Order:
    """Buys something. Each call is another order."""
    with ORDERS.open("a") as file:
        print(ascii(item), price, file=file)
    return {"order": len(ORDERS.read_text().splitlines())}


@plugin.method("packing.track", idempotent=True)
async def track(order: int) -> str:
    """Waits until an order has arrived."""
    ORDERS.with_name("tracked").touch()
    await asyncio.sleep(0.7)
    return f"order {order} has arrived"


if __name__ == "__main__":
    plugin.run()
