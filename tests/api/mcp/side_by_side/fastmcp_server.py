"""A server on FastMCP, with one tool for each kind of result that it makes."""

import datetime
import enum
import sys
from typing import Annotated

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.tools import ToolResult
from fastmcp.utilities.types import Audio, File, Image
from mcp.types import Icon
from pydantic import BaseModel, Field

server = FastMCP("shop", instructions="Look an order up before you change it.")


class Size(enum.StrEnum):
    SMALL = "small"
    LARGE = "large"


class Order(BaseModel):
    size: Size
    note: str | None = None
    parts: list["Order"] = []


@server.tool(
    title="Look up",
    tags={"orders"},
    icons=[Icon(src="data:image/png;base64,iVBORw==")],
    annotations={"readOnlyHint": True, "openWorldHint": False},
    meta={"ui": {"resourceUri": "ui://orders"}},
)
def look_up(order: Order, limit: Annotated[int, Field(ge=1)] = 5) -> Order:
    """Gives an order back."""
    return order


@server.tool
def later(when: datetime.datetime) -> datetime.datetime:
    """Takes and gives a time with no zone."""
    return when + datetime.timedelta(days=1)


@server.tool
def count(up_to: int) -> list[int]:
    """Gives a list, perhaps an empty one."""
    return list(range(up_to))


@server.tool
def nothing() -> None:
    """Gives nothing."""


@server.tool
def anything(value):
    """Has no types."""
    return value


@server.tool
def media():
    """Gives a picture, a sound and a file."""
    return ["Here", Image(data=b"png", format="png"), Audio(data=b"wav"), File(data=b"x", name="a")]


@server.tool
def summary() -> ToolResult:
    """Says less in words than in its structure."""
    users = {"users": ["Ada", "Lin"]}
    return ToolResult(content="Found 2 users", structured_content=users, meta={"cost": 2})


@server.tool
def fail(lines: int) -> str:
    """Fails with a long log."""
    raise ToolError("\n".join(f"line {number} of the log" for number in range(lines)))


if len(sys.argv) > 1:
    server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
else:
    server.run(show_banner=False)
