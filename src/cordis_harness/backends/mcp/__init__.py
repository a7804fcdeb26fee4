"""Existing MCP servers, over Streamable HTTP or stdio, in either era of the protocol."""
