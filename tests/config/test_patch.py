"""How a merge patch changes a plugin's overrides."""

import msgspec
import pytest

from cordis_harness.config.fleet import Scaling
from cordis_harness.config.patch import Override, as_json, patched
from cordis_harness.config.plugin import Tuning
from cordis_protocol.findings import ConfigError

FILED = msgspec.convert({"scaling": {"min": 2, "max": 4}, "rate_limit": 10}, Tuning)


def after(*patches):
    override = Override()
    for patch in patches:
        override = patched(override, patch, FILED)
    return override


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (
            {"timeout_ms": 5, "circuit_breaker": {"key": "k", "timeout_ms": 7}},
            {"timeout_ms": None, "circuit_breaker": {"key": None}},
            {"circuit_breaker": {"timeout_ms": 7}},
        ),
        ({"fallback": ["empty"]}, {"fallback": {"cache": {}}}, {"fallback": [{"cache": {}}]}),
        ({}, {"fallback": {"value": {"a": None}}}, {"fallback": [{"value": {"a": None}}]}),
        ({"fallback": ["empty"]}, {"fallback": []}, {"fallback": []}),
        (
            {"rate_limit": 5},
            {"rate_limit": {"burst": 2}},
            {"rate_limit": {"per_second": 5, "burst": 2}},
        ),
        ({}, {"rate_limit": {"burst": 2}}, {"rate_limit": {"per_second": 10, "burst": 2}}),
        ({"rate_limit": 5}, {"rate_limit": {"burst": None}}, {"rate_limit": {"per_second": 5}}),
        ({"rate_limit": 5}, {"rate_limit": {"per_second": None}}, {}),
        ({"methods": {"m": {"retry_count": 0}}}, {"methods": {"m": {"retry_count": None}}}, {}),
        (
            {"methods": {"rate_limit": {"retry_count": 0}}},
            {"methods": {"rate_limit": {}}},
            {"methods": {"rate_limit": {"retry_count": 0}}},
        ),
        ({"scaling": {"min": 1, "max": 9}}, {"scaling": {"max": None}}, {"scaling": {"min": 1}}),
    ],
)
def test_a_patch_merges_and_null_clears(first, second, expected):
    assert as_json(after(first, second)) == expected


def test_scaling_follows_the_file_in_all_that_is_not_overridden():
    override = after({"scaling": {"max": 3}})
    assert override.scaling_over(FILED.scaling) == Scaling(min=2, max=3)
    assert override.scaling_over(Scaling(min=5, max=8)) == Scaling(min=3, max=3)
    assert after({"scaling": {"min": 3}}).scaling_over(None) == Scaling(min=3, max=3)


@pytest.mark.parametrize(
    ("patch", "says"),
    [
        ([], "JSON object"),
        ({"endpoint": "http://127.0.0.1:1"}, "only policy"),
        ({"timeout_ms": "soon"}, "^timeout_ms: expected a whole number"),
        ({"timeout_ms": {}}, "^timeout_ms: expected a whole number"),
        ({"fallback": {}}, r"^fallback\[0\]: a fallback is one of"),
        ({"fallback": [{"cahce": {}}]}, "did you mean 'cache'"),
        ({"methods": {"m": {"retry_cuont": 1}}}, "did you mean 'retry_count'"),
        ({"methods": {"a": {"retry_count": 1}, "b": {"max_queue": -1}}}, "^methods.b.max_queue: "),
        ({"methods": {"m": {"rate_limit": {"burst": 2}}}}, "^methods.m.rate_limit: missing"),
        ({"methods": 5}, "^methods: "),
        ({"scaling": {"max": 1}}, "^scaling: `min` is above `max`"),
        ({"scaling": {"max": "x"}}, "^scaling.max: "),
        ({"scaling": 0}, "^scaling: "),
    ],
)
def test_a_bad_patch_names_its_place_and_cause(patch, says):
    with pytest.raises(ConfigError, match=says):
        after(patch)
