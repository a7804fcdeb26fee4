"""The benchmark's tool, as a FastAPI endpoint or on the MCP SDK's server."""

import sys
from typing import Annotated, Literal

import uvicorn
from fastapi import FastAPI
from mcp.server import MCPServer
from pydantic import BaseModel, Field

City = Annotated[str, Field(max_length=50)]
Unit = Literal["celsius", "fahrenheit"]


class Question(BaseModel):
    city: City
    unit: Unit = "celsius"


class Forecast(BaseModel):
    temperature: float
    condition: str


rest = FastAPI()
tools = MCPServer("weather", log_level="ERROR")


@rest.post("/forecast")
async def endpoint(question: Question) -> Forecast:
    return Forecast(temperature=9.5, condition="cloudy")


@tools.tool()
async def forecast(city: City, unit: Unit = "celsius") -> Forecast:
    return Forecast(temperature=9.5, condition="cloudy")


port, kind = int(sys.argv[1]), sys.argv[2]
app = (
    rest
    if kind == "fastapi"
    else tools.streamable_http_app(json_response=True, stateless_http=True)
)
uvicorn.run(app, port=port, log_level="error", access_log=False, loop="uvloop", http="httptools")
