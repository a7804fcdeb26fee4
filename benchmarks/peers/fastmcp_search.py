"""Serves the tools in a JSON file behind FastMCP's search by words. They cannot be called."""

import json
import sys
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool

server = FastMCP("search", transforms=[BM25SearchTransform()])
for tool in json.loads(Path(sys.argv[2]).read_bytes()):
    server.add_tool(
        Tool(name=tool["name"], description=tool["description"], parameters=tool["input_schema"])
    )
server.run(
    "http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False, log_level="warning",
    stateless_http=True, json_response=True,
)  # fmt: skip
