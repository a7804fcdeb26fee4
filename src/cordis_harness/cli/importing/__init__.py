"""The MCP settings of desktop clients and editors, as plugin entries."""
