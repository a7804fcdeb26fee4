"""What a plugin opens before its first call, and closes after its last."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

from cordis_sdk.handlers import with_optional_argument

Lifespan = Callable[..., Any]

_FORM = (
    "`lifespan` takes the function itself, written as "
    "`@asynccontextmanager async def lifespan(plugin): ...; yield state; ...`"
)


class State(dict[str, Any]):
    """A dict that a lifespan yielded. As in FastAPI, `state.db` is `state["db"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the lifespan yielded no {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def checked(lifespan: Lifespan | None) -> Lifespan | None:
    """Raises TypeError for what cannot give an async context manager."""
    if lifespan is None:
        return None
    if inspect.isasyncgenfunction(lifespan):
        lifespan = contextlib.asynccontextmanager(lifespan)
    is_opened = hasattr(type(lifespan), "__aenter__")
    is_sync = callable(lifespan) and inspect.isgeneratorfunction(inspect.unwrap(lifespan))
    if is_opened or is_sync or not callable(lifespan) or inspect.iscoroutinefunction(lifespan):
        raise TypeError(_FORM)
    return with_optional_argument(lifespan, lifespan, "plugin")


@contextlib.asynccontextmanager
async def opened(lifespan: Lifespan | None, plugin: object) -> AsyncIterator[Any]:
    """Gives the state. An error in the block stays out of the lifespan, so that it still closes."""
    if lifespan is None:
        yield None
        return
    manager = lifespan(plugin)
    if not hasattr(manager, "__aenter__"):
        raise TypeError(_FORM)
    state = await manager.__aenter__()
    try:
        yield State(state) if type(state) is dict else state
    finally:
        await manager.__aexit__(None, None, None)
