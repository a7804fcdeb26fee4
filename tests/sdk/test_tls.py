import ssl
import subprocess
import sys

import httpx
import pytest

from tests.support.gateway import TOOLBOX
from tests.support.processes import environment, needs


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=plugin "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE "
        "-keyout key.pem -out cert.pem"
    )
    subprocess.run([needs("openssl"), *options.split()], cwd=directory, check=True)
    return {
        "CORDIS_TLS_CERT": str(directory / "cert.pem"),
        "CORDIS_TLS_KEY": str(directory / "key.pem"),
    }


def test_a_gateway_calls_a_plugin_over_tls(start_plugin, start_gateway, files):
    url, cert = f"https://127.0.0.1:{start_plugin(env=files).port}", files["CORDIS_TLS_CERT"]
    trusted = ssl.create_default_context(cafile=cert)
    assert httpx.get(f"{url}/health", verify=trusted, trust_env=False).json()["status"] == "UP"
    gateway = start_gateway({"name": "toolbox", "endpoint": url, "ca_cert": cert})
    gateway.wait_for("toolbox")
    assert gateway.result("add", {"a": 1, "b": 2}) == {"sum": 3}


@pytest.mark.parametrize(
    ("key", "advice"),
    [("", "go together"), ("missing.pem", "No such file"), (__file__, "must name the PEM files")],
    ids=["unset", "missing", "not PEM"],
)
def test_it_never_starts_in_the_clear_instead(files, key, advice):
    result = subprocess.run(
        [sys.executable, f"{TOOLBOX['path']}/main.py"],
        env=environment({**files, "CORDIS_TLS_KEY": key, "CORDIS_PORT": "0"}),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert advice in result.stderr
    assert "Traceback" not in result.stderr
