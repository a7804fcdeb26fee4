venv_install model-libraries openai==3.77.0 anthropic==2.25.0 google-genai==3.12.0 \
  openai-agents==0.30.0 'pydantic-ai-slim[openai,mcp]==2.85.0' \
  langchain==1.7.1 langchain-openai==1.8.11 langchain-mcp-adapters==0.3.2
