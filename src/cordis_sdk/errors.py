"""The error that a handler means its caller to see."""

from typing import Any

from cordis_protocol import rpc
from cordis_protocol.schema import Problem


class CordisError(Exception):
    """Codes -32000..-32099 and -32603 report a failure of the plugin, which the gateway may
    retry and counts against its breaker. Any other code refuses just this request."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        if not isinstance(code, int) or not isinstance(message, str):
            raise TypeError('write a number and a text, as in CordisError(404, "No such item")')
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data


def invalid_params(problem: Problem) -> CordisError:
    return CordisError(rpc.INVALID_PARAMS, f"Invalid params: {problem}", _details(problem))


def invalid_result(problem: Problem) -> CordisError:
    return CordisError(rpc.OUTPUT_VIOLATION, f"Invalid result: {problem}", _details(problem))


def _details(problem: Problem) -> dict[str, str]:
    return {"path": problem.path, "suggestion": problem.suggestion}
