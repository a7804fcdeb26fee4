"""A mistake in a plugin is refused at load, with its file, its line and the right form."""

import runpy

import pytest

from cordis_protocol.findings import ConfigError
from cordis_sdk.testing import PluginClient

HEAD = """\
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Annotated
import msgspec, pydantic
from cordis_sdk import CordisPlugin, register_method
"""
CONTRACT = "name: f\ninput_schema: {type: object}\noutput_schema: {}\n"
PLUGIN = "plugin = CordisPlugin()\n"
HANDLER = '@register_method("f")\ndef f(params): return 1\n'
TYPED = "@plugin.method\ndef f(): ...\n"
HERE = "  # here\n"


def typed(signature, decorator="@plugin.method"):
    return f"{PLUGIN}{decorator}{HERE}def {signature}: ...\n"


def load(directory, code, contract=CONTRACT):
    directory.mkdir(exist_ok=True)
    (directory / "main.py").write_text(HEAD + code)
    if contract:
        (directory / "plugin.yaml").write_text(contract)
    return PluginClient(runpy.run_path(str(directory / "main.py"))["plugin"])


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (typed("f(x)"), "needs a type annotation, as in x: str"),
        (typed("f(*x: int)"), "params come by name"),
        (typed("f(x: Path)"), "Path has no JSON form; use plain types"),
        (typed("f(x: 'Missing')"), "'Missing' is not defined"),
        (typed("f(x: int): yield x\ndef g()"), "cannot yield; see ctx.progress"),
        (typed("f(x: str | bytes)"), "union"),
        (typed("f(x: str | bytes, y: pydantic.PositiveInt)"), "bytes and text look alike"),
        (typed("f(x: msgspec.defstruct('S', []), y: pydantic.PositiveInt)"), "use a dataclass"),
        (typed("f(timeout_ms: int)"), "reserved for the gateway"),
        (typed("f()", "@plugin.method(idempotant=True)"), "did you mean 'idempotent'"),
        (typed("f()", "@plugin.method(idempotent='yes')"), "idempotent: expected true or false"),
        (typed("f()", "@plugin.method(circuit_breaker={'kye': 'a'})"), "did you mean 'key'"),
        (typed("f()", "@plugin.method(data_retention_policy='3 days')"), "write it like 90s"),
        (typed("f()", "@plugin.method('two words')"), "with no spaces"),
        (typed("f()", TYPED + "@plugin.method"), "two methods are named 'f'"),
        (typed("f(params)", "@register_method"), '@register_method("stock.level")'),
        (typed("f()", "@register_method('f')"), "must take (params) or (params, ctx)"),
        (typed("f(city: str)", "@register_method('f')"), "params['city']"),
        (typed("f(params)", "@register_method('ff')"), "did you mean 'f'"),
        (
            typed("g(params)", HANDLER + "@register_method('f')"),
            "already has a handler, at main.py:7",
        ),
        (typed("g(params)", TYPED + "@register_method('g')"), "either @register_method"),
        (typed("h(a, b)", HANDLER + "@plugin.health_check"), "must take () or (state)"),
        (f"plugin = CordisPlugin(timeout_ms=5){HERE}{HANDLER}", "set it in plugin.yaml"),
        (f"plugin = CordisPlugin(version=1.0){HERE}", "version: expected text"),
        (f"async def life(plugin): ...\nCordisPlugin(lifespan=life){HERE}", "@asynccontextmanager"),
        (f"@contextmanager\ndef life(_): yield\nCordisPlugin(lifespan=life){HERE}", "async def"),
        (
            f"@asynccontextmanager\nasync def life(): yield\nCordisPlugin(lifespan=life()){HERE}",
            "the function itself",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_in_the_code(tmp_path, code, words):
    with pytest.raises((TypeError, ConfigError)) as raised:
        load(tmp_path, code)
    line = (HEAD + code).partition(HERE)[0].count("\n") + 1
    [said] = [text for text in str(raised.value).splitlines() if words in text]
    assert said.startswith(f"{tmp_path / 'main.py'}:{line}: ")


def test_a_plugin_with_nothing_to_serve(tmp_path):
    with pytest.raises(ConfigError, match=r"main.py:6: the plugin has no methods; put @plugin"):
        load(tmp_path, PLUGIN, contract=None)


@pytest.mark.parametrize(
    ("contract", "words"),
    [
        (CONTRACT.replace("object", "object, requried: [a]"), r":2: .*did you mean 'required'"),
        (
            CONTRACT.replace("name: f", "name: unserved"),
            r":1: .*add @register_method\('unserved'\)",
        ),
    ],
)
def test_a_mistake_in_the_file(tmp_path, contract, words):
    with pytest.raises(ConfigError, match=f"plugin.yaml{words}"):
        load(tmp_path, PLUGIN + HANDLER, contract)


def test_a_schemas_own_words_are_no_mistake(tmp_path):
    own = "object, id: a, comment: b, format: uuid4, x-requried: c"
    load(tmp_path, PLUGIN + HANDLER, CONTRACT.replace("object", own))


async def test_plugins_in_one_process_keep_their_own_handlers(tmp_path):
    load(tmp_path / "a", PLUGIN + HANDLER)
    second = load(tmp_path / "a" / "b", PLUGIN + HANDLER.replace("1", "2"))
    first_again = load(tmp_path / "a", PLUGIN + HANDLER)
    async with first_again, second:
        assert (await first_again.call("f"), await second.call("f")) == (1, 2)
