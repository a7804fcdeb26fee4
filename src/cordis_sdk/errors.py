"""The error that a handler means its caller to see."""

from typing import Any


class CordisError(Exception):
    """Codes -32000..-32099 and -32603 report a failure of the plugin, which the gateway may
    retry and counts against its breaker. Any other code refuses just this request."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
