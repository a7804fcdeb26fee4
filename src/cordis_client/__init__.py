"""Call a Cordis gateway from Python."""

from cordis_client.answers import GatewayError, Result
from cordis_client.client import AsyncClient, Client
from cordis_client.runs import Run

__all__ = ["AsyncClient", "Client", "GatewayError", "Result", "Run"]
