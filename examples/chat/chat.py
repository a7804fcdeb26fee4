"""A chat with any OpenAI-compatible model, which may use the gateway's tools.

CHAT_API_KEY=... python chat.py "What is the weather in Shanghai?"

CHAT_BASE_URL and CHAT_MODEL choose another endpoint than DeepSeek's.
"""

import json
import os
import sys
import urllib.error
import urllib.request

from cordis_client import Client, GatewayError
from cordis_runtime.logs import printable

BASE_URL = os.environ.get("CHAT_BASE_URL", "https://api.deepseek.com").rstrip("/")
MODEL = os.environ.get("CHAT_MODEL", "deepseek-flash")
MAX_TURNS = 10


def ask_model(messages: list[dict], tools: list[dict]) -> dict:
    body = {"model": MODEL, "messages": messages} | ({"tools": tools} if tools else {})
    request = urllib.request.Request(
        f"{BASE_URL}/chat/completions",
        json.dumps(body, default=float).encode(),
        {
            "content-type": "application/json",
            "authorization": f"Bearer {os.environ['CHAT_API_KEY']}",
        },
    )
    with urllib.request.urlopen(request, timeout=300) as response:
        return json.load(response)["choices"][0]["message"]


def answer(question: str, gateway: Client) -> str:
    tools = gateway.tools()
    messages = [{"role": "user", "content": question}]
    for _ in range(MAX_TURNS):
        message = ask_model(messages, tools)
        messages.append(message)  # whole: DeepSeek wants its `reasoning_content` back
        if not message.get("tool_calls"):
            return message["content"] or ""
        messages += gateway.execute(message["tool_calls"], context={"user_intent": question})
    sys.exit(f"error: the model was still calling tools after {MAX_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) < 2 or "CHAT_API_KEY" not in os.environ:
        sys.exit(__doc__)
    try:
        with Client() as client:
            text = answer(" ".join(sys.argv[1:]), client)
    except urllib.error.HTTPError as error:
        sys.exit(f"error: the model's API answered {error.code}: {error.read(500)!r}")
    except (GatewayError, OSError) as error:
        sys.exit(f"error: {error}")
    print(*map(printable, text.splitlines()), sep="\n")
