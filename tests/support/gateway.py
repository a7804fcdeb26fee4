"""A real gateway process."""

import json
import re
from pathlib import Path

import httpx

from tests.support.clients import local_client
from tests.support.processes import CORDIS, Process, cordis

TOOLBOX = {"name": "toolbox", "path": str(Path(__file__).parent / "toolbox")}


class Gateway(Process):
    """`config` is a dict, which gets a free port, or the YAML text itself."""

    def __init__(self, directory, config, *, env=None, key=None, verify=None, ready=True):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.config_file = self.directory / "harness.yaml"
        self.data_dir = self.directory / ".cordis"
        self.env = env or {}
        self.write_config(config)
        command = [*CORDIS, "serve", "--config", self.config_file]
        super().__init__(command, self.directory / "gateway.log", cwd=self.directory, env=env)
        try:
            found = self.wait_until(lambda: re.search(r'"url":"(.*?)"', self.output))
            self.url = found[1].replace("0.0.0.0", "127.0.0.1")
            self.port = int(self.url.rpartition(":")[2])
            self.http = local_client(
                base_url=self.url,
                headers={"authorization": f"Bearer {key}"} if key else {},
                verify=verify,
                limits=httpx.Limits(max_connections=None),
            )
            self.wait_until(lambda: self._answers(ready))
        except BaseException:
            self.kill()
            raise

    def write_config(self, config):
        if isinstance(config, dict):
            server = {"port": 0, **config.get("server", {})}
            config = json.dumps({**config, "server": server}, ensure_ascii=False, indent=1)
        self.config_file.write_bytes(config if isinstance(config, bytes) else config.encode())

    def call(self, method=None, params=None, *, headers=None, **fields):
        body = {"method": method, "params": params or {}, **fields}
        return self.http.post("/v1/plugins/call", json=body, headers=headers)

    def result(self, method=None, params=None, **fields):
        response = self.call(method, params, **fields)
        assert response.status_code == 200, response.text
        return response.json()["result"]

    @property
    def admin(self):
        """Headers with the generated admin key; none if the config has keys of its own."""
        file = self.data_dir / "admin.key"
        return {"authorization": f"Bearer {file.read_text().strip()}"} if file.exists() else {}

    def reload(self, config=None):
        if config is not None:
            self.write_config(config)
        return self.http.post("/api/v1/reload", headers=self.admin)

    def patch(self, plugin, changes):
        path = f"/api/v1/capabilities/{plugin}/config"
        return self.http.patch(path, json=changes, headers=self.admin)

    def capability(self, plugin):
        listed = self.http.get("/api/v1/capabilities").json()
        return next((entry for entry in listed if entry["id"] == plugin), None)

    def wait_for(self, plugin, status="READY", replicas=0):
        """Until the plugin has that status, and at least so many ready replicas."""

        def reached():
            entry = self.capability(plugin)
            ready = sum(r["status"] == "READY" for r in entry["replicas"]) if entry else 0
            return entry if entry and entry["status"] == status and ready >= replicas else None

        return self.wait_until(reached)

    def cli(self, *arguments, stdin=None, env=None):
        env = {**self.env, "CORDIS_URL": self.url, **(env or {})}
        return cordis(*arguments, cwd=self.directory, env=env, stdin=stdin)

    def log_lines(self):
        whole_lines = self.output.split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if line.startswith("{")]

    def stop(self):
        self.http.close()
        return super().stop()

    def _answers(self, ready):
        try:
            status = self.http.get("/ready" if ready else "/health").status_code
        except httpx.TransportError:
            return False
        return status == 200


def kind(response):
    return response.json()["error"]["data"]["kind"]
