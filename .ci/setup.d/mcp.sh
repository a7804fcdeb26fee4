npm_install mcp-client-1 @modelcontextprotocol/sdk@1.32.3
npm_install mcp-client-2 @modelcontextprotocol/client@2.6.0
npm_install mcp-servers @modelcontextprotocol/server-{filesystem,memory,sequential-thinking}@2026.8.31
venv_install mcp-reference mcp-server-git==2026.10.19 mcp-server-time==2026.10.19
venv_install fastmcp fastmcp==4.2.12
venv_install mcp-1.10 mcp==1.10.1 pydantic==2.11.7 pydantic-settings==2.10.1
