import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordis_harness.catalog.tool_names import tool_name, tool_names, unabridged_name


@pytest.mark.parametrize(
    ("plugin", "method", "name"),
    [
        ("github", "create_issue", "github__create_issue"),
        ("kb", "docs.get-one", "kb__docs__get-one"),
        ("weather-forecast", "weather.forecast", "weather-forecast"),
        ("summary", "summary", "summary"),
        ("files", "read/all", "files__read__all"),
        ("shop", "get_item_items__id__get", "shop__get_item_items_id_get"),
        (
            "github",
            "codespaces/add-repository-for-secret-for-authenticated-user",
            "github__code__add-repo-secret-auth-user___HASH",
        ),
        (
            "k8s",
            "deleteAdmissionregistrationV1CollectionValidatingWebhook",
            "k8s__deleteAdmiV1CollectionValiWebhook___HASH",
        ),
        ("天气", "查询", "tool___HASH"),
        ("p" * 60, "search", f"{'p' * 32}__search___HASH"),
    ],
)
def test_names_read_well(plugin, method, name):
    assert re.fullmatch(name.replace("HASH", "[0-9a-f]{8}"), tool_name(plugin, method))


@given(st.text(min_size=1, max_size=128), st.text(min_size=1, max_size=200))
def test_every_name_is_one_that_vendors_accept(plugin, method):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,51}", tool_name(plugin, method))


def test_no_two_short_names_meet_unless_one_plugins_methods_differ_only_in_punctuation():
    texts = ["".join(t) for n in range(1, 5) for t in itertools.product("a._-", repeat=n)]
    owners = {}
    for plugin, method in itertools.product([t for t in texts if t[0] in "a_"], texts):
        name = tool_name(plugin, method)
        owner = plugin if name == plugin else (plugin, re.sub("[._]", "", method))
        assert owners.setdefault(name, owner) == owner


def test_of_two_that_would_share_a_name_the_one_that_it_spells_keeps_it():
    methods = [("p", f"a{between}b") for between in (".", "_", "/", "__", ":", "//")]
    dotted, underscored, *others = tool_names(methods)
    assert (dotted, underscored) == ("p__a__b", "p__a_b")
    assert len(set(others)) == 4 and all("___" in name for name in others)


def test_the_unabridged_name_is_fixed():
    assert unabridged_name("files", "read/all") == "files__read_all___2818f4ba"
