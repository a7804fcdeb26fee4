"""Prints the CPU seconds that FastMCP takes to load an OpenAPI document, then its peak memory."""

import json
import sys
import time
from pathlib import Path

import httpx2
from fastmcp import FastMCP

client = httpx2.AsyncClient(base_url="http://127.0.0.1:9", trust_env=False)  # nothing is sent
FastMCP.from_openapi(
    {"openapi": "3.0.3", "info": {"title": "", "version": ""}, "paths": {}}, client
)
started = time.process_time()
FastMCP.from_openapi(json.loads(Path(sys.argv[1]).read_bytes()), client, validate_output=False)
took_s = time.process_time() - started
# Not `ru_maxrss`, which starts at that of the parent process.
peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
print(took_s, int(peak_kb) * 1024 / 1e6)
