"""`/mcp`: the Model Context Protocol over Streamable HTTP, in both of its eras."""
