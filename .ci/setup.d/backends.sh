npm_install everything @modelcontextprotocol/server-everything@2026.8.31
