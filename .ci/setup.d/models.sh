npm_install mcp-conformance @modelcontextprotocol/conformance@0.2.0-alpha.11
venv_install deepseek-harness deepseek-harness-sdk==0.2.1rc2
apt_install chromium chromium
