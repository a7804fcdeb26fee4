"""The setting `database`, as gateways and commands treat it."""

import httpx
import psutil
import pytest

from cordis_harness.config.harness import Config
from cordis_protocol.findings import ConfigError
from tests.support.gateway import TOOLBOX
from tests.support.postgres import PASSWORD, sql
from tests.support.processes import cordis


@pytest.mark.parametrize(
    "url",
    [
        "mysql://u:hunter2@db/x",
        "sqlite:///hunter2.db",
        "postgresql://u:p@hunter2@db/x",
        "postgresql://u:hunter2",
        "host=db password=hunter2",
        "",
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(tmp_path, url):
    (tmp_path / "harness.yaml").write_text("plugins: []\ndatabase: ${DB}")
    with pytest.raises(ConfigError, match=r"harness\.yaml:2") as refusal:
        Config(tmp_path / "harness.yaml", {"DB": url})
    assert "hunter2" not in str(refusal.value)


def test_a_gateway_that_stores_nothing_imports_no_database_library(start_gateway):
    gateway = start_gateway({}, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert gateway.http.get("/api/v1/keys", headers=gateway.admin).json() == {"keys": []}
    assert "cordis_harness.database.changes" in gateway.output
    assert "sqlalchemy" not in gateway.output and "psycopg" not in gateway.output


def test_the_url_reaches_no_child_answer_or_log(start_gateway, postgres_url):
    gateway = start_gateway(TOOLBOX, database="${DB}", env={"DB": postgres_url})
    children = psutil.Process(gateway.pid).children(recursive=True)
    shown = [str((child.environ(), child.cmdline())) for child in children]
    assert any("CORDIS_JWT_SECRET" in one for one in shown)
    moved = gateway.reload({"database": postgres_url + "2"})
    assert "takes a restart" in moved.text
    assert PASSWORD not in "".join([*shown, moved.text, gateway.output])


def test_a_gateway_stops_while_its_database_hangs(start_gateway, postgres_url):
    gateway = start_gateway(database=postgres_url)
    others = "datname = current_database() AND application_name = 'cordis'"
    backends = set()

    def hangs():
        """Not if the gateway has opened another connection meanwhile."""
        for (pid,) in sql(postgres_url, f"SELECT pid FROM pg_stat_activity WHERE {others}"):
            backends.add(backend := psutil.Process(pid))
            backend.suspend()
        try:
            gateway.http.get("/api/v1/keys", headers=gateway.admin, timeout=1)
        except httpx.TimeoutException:
            return True
        return False

    try:
        gateway.wait_until(hangs)
        assert gateway.stop() == 0
    finally:
        for backend in backends:
            backend.resume()


@pytest.mark.parametrize(
    ("written", "key"), [("${DB}", "DB"), ("postgres://u:hunter2@db/x", "CORDIS_DATABASE")]
)
def test_kubernetes_takes_the_url_from_the_secret(tmp_path, written, key):
    (tmp_path / "harness.yaml").write_text(f"database: {written}")
    rendered = cordis("k8s", "render", "--image", "cordis", cwd=tmp_path)
    assert f"key: {key}\n" in rendered.stdout and f"${{{key}}}" in rendered.stdout
    assert "hunter2" not in rendered.stdout + rendered.stderr
