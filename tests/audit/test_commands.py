"""`cordis audit`."""

import csv
import io
import json
import shutil

import pytest

from tests.support.audit_log import audit_files
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import Gateway
from tests.support.processes import cordis

HOSTILE = '=HYPERLINK("x"),\x9b31m\u202e杭州'


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """It has stopped, and its config needs a variable that the commands are not given."""
    plain, hostile = FakePlugin(), FakePlugin(name=HOSTILE)
    keys = [{"name": "app", "key": "${APP_KEY}"}, {"name": "batch", "key": "b"}]
    config = {"auth": {"keys": keys}, "plugins": [plain.entry(), hostile.entry("hostile")]}
    gateway = Gateway(tmp_path_factory.mktemp("audit"), config, env={"APP_KEY": "a"}, key="a")
    gateway.traces = [
        response.json()["meta"]["trace_id"]
        for response in (
            gateway.call("work", context={"user_id": "alice"}),
            gateway.call("work", headers={"authorization": "Bearer b"}),
            gateway.call("absent"),
            gateway.call(plugin="hostile"),
        )
    ]
    for process in (gateway, plain, hostile):
        process.stop()
    return gateway


def audit(gateway, *arguments, **options):
    return cordis("audit", *arguments, cwd=gateway.directory, **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [0, 1, 2, 3]),
        (["--caller", "batch"], [1]),
        (["--plugin", "fake", "--caller", "app"], [0]),
        (["--status", "refused"], [2]),
        (["--user", "alice"], [0]),
        (["--since", "1h", "--limit", "2"], [0, 1]),
        (["--until", "2020-01-01"], []),
    ],
)
def test_query_filters(gateway, options, expected):
    found = json.loads(audit(gateway, "query", "--json", *options).stdout)
    assert [record["trace_id"] for record in found] == [gateway.traces[n] for n in expected]


def test_a_plugins_text_stays_text_in_every_format(gateway):
    table, as_csv, as_json = (
        audit(gateway, "query", "--trace", gateway.traces[3], "--format", form).stdout
        for form in ("table", "csv", "json")
    )
    for output in (table, as_csv, as_json):
        assert output.replace("\n", "").isprintable() and "杭州" in output
    [row] = csv.DictReader(io.StringIO(as_csv))
    assert row["method"].startswith("'=HYPERLINK") and row["status"] == "SUCCESS"
    assert json.loads(as_json)[0]["method"] == HOSTILE


def test_an_auditor_needs_only_a_copy_and_the_public_key(gateway, tmp_path):
    assert audit(gateway, "verify").stdout == "the log is intact: 6 records\n"
    shutil.copytree(gateway.data_dir / "audit", tmp_path / "audit")
    key = audit(gateway, "key").stdout.strip()
    command = ("audit", "verify", "--dir", tmp_path / "audit", "--public-key", key)
    assert cordis(*command).returncode == 0

    [file] = audit_files(tmp_path)
    file.write_bytes(file.read_bytes().replace(b'"batch"', b'"other"'))
    result = cordis(*command)
    assert (result.returncode, result.stdout) == (1, f"error: {file}:3: record 3 was changed\n")
    assert not (tmp_path / "master.key").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["query", "--since", "01/02/2027"], "is not understood"),
        (["query", "--status", "fine"], "is one of SUCCESS"),
        (["verify", "--dir", "nowhere"], "there is no audit log"),
        (["verify", "--anchors", "-"], "none of the anchors"),
        (["verify", "--anchors", "harness.yaml"], "harness.yaml:1: each line is one checkpoint"),
    ],
)
def test_mistakes_are_named(gateway, arguments, message):
    result = audit(gateway, *arguments, stdin="")
    assert result.returncode == 1 and message in result.stdout + result.stderr
