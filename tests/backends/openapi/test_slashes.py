"""Which path parameters take slashes, and that a slash never leads to another operation."""

import pytest

from cordis_harness.core.failure import Failure
from tests.backends.openapi.documents import document, operation


def files(name, **fields):
    parameters = [{"name": name, "in": "path", **fields}]
    paths = operation(f"/files/{{{name}}}", parameters=parameters)
    return document(paths | {f"/files/{{{name}}}/secret": {"get": {"parameters": parameters}}})


@pytest.mark.parametrize(
    ("name", "fields", "sent"),
    [
        ("*", {}, "a/b"),
        ("key", {}, "a/b"),
        ("id", {"schema": {"format": "path"}}, "a/b"),
        ("path", {}, "a%2Fb"),
        ("file_path", {}, "a%2Fb"),
        ("objectPath", {}, "a%2Fb"),
        ("id", {"example": "group/project"}, "a%2Fb"),
        ("id", {"examples": {"one": {"value": "group/project"}}}, "a%2Fb"),
        ("id", {"schema": {"pattern": "^[^/]+(/.+)?$"}}, "a%2Fb"),
    ],
)
async def test_a_parameter_that_takes_slashes(load, server, name, fields, sent):
    up = await load(files(name, **fields), include=["op"], multi_segment_params=["key"])
    await up.call("op", {name: "a/b"})
    for value in ("a/secret", "a/b/secret", "a/../b", "a\\..\\b", "a//b", "a/" * 64 + "a"):
        with pytest.raises(Failure, match=r"another operation|change the path|too deep"):
            await up.call("op", {name: value})
    assert [seen.target for seen in server.seen] == [f"/files/{sent}"]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("id", {}),
        ("sociopath", {}),
        ("path_id", {}),
        ("id", {"schema": {"pattern": "[^/]+"}}),
        ("id", {"schema": {"pattern": "/^.+$/"}}),
    ],
)
async def test_any_other_refuses_them_and_names_the_setting(load, server, name, fields):
    up = await load(files(name, **fields))
    with pytest.raises(Failure, match="a slash") as refused:
        await up.call("op", {name: "a/unlisted"})
    assert f"multi_segment_params: [{name}]" in refused.value.data["suggestion"]
    assert server.seen == []
