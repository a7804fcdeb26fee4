"""A server on FastMCP, with one tool for each kind of result that it makes."""

import datetime
import enum
import sys
from typing import Annotated

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.tools import ToolResult
from fastmcp.utilities.types import Audio, File, Image
from mcp.types import ElicitRequest, ElicitRequestFormParams, Icon, InputRequiredResult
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


@server.tool
async def greet(ctx: Context):
    """Asks for a name, in the way of the client's era."""
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    if ctx.request_context.protocol_version < "2026":
        answer = await ctx.session.elicit_form("Who?", schema, ctx.request_id)
    elif ctx.input_responses:
        answer = ctx.input_responses["who"]
    else:
        form = ElicitRequestFormParams(message="Who?", requested_schema=schema)
        return InputRequiredResult(input_requests={"who": ElicitRequest(params=form)})
    return f"Hello, {answer.content['name']}"


@server.resource("shop://hours", title="Opening hours")
def hours() -> str:
    return "9 to 5"


@server.resource("shop://logo", mime_type="image/png")
def logo() -> bytes:
    return b"\x89PNG"


@server.resource("shop://orders/{number}")
def order(number: int) -> str:
    return f"Order {number}"


@server.prompt
def review(order: str, tone: str = "kind") -> str:
    """Asks for a review."""
    return f"Write a {tone} review of order {order}."


if len(sys.argv) > 1:
    server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
else:
    server.run(show_banner=False)
