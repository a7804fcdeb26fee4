"""Elicitation: a server's questions to its caller's user, and the answers.

Each round is a call of its own, so the time that a person takes is outside every deadline.
"""

from typing import Any

import msgspec


class Dialogue(msgspec.Struct):
    """A backend that fails a call as `input_required` writes all but `modes` for the next round."""

    modes: tuple[str, ...]  # how the caller can be asked: "form", "url"
    responses: dict[str, Any] | None = None  # to the last round's questions, by their keys
    questions: dict[str, dict[str, Any]] | None = None  # the params of `elicitation/create`
    state: str | None = None  # a modern server's own
    open_call: Any = None  # a legacy server's request, which waits for the answers until `close()`
    is_precondition: bool = False  # the server refused the request until the user has been to a URL

    @property
    def is_resumed(self) -> bool:
        """Whether a server has begun the request in an earlier round."""
        return bool(self.open_call or self.responses or self.state is not None)
