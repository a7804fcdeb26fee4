npm_install mcp-client-1 @modelcontextprotocol/sdk@1.32.3
npm_install mcp-client-2 @modelcontextprotocol/client@2.6.0
