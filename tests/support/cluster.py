"""Real Consul, etcd and Redis servers on loopback, which a test may kill and start again."""

import json
import shutil
import subprocess
from base64 import b64encode

from cordis_runtime.ports import free_port
from tests.support.clients import local_client
from tests.support.processes import Process, listens, needs


class Server:
    env = None

    def __init__(self, directory, *options):
        self.directory = directory
        self.options = options
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = local_client(base_url=self.url, timeout=30)
        self.start()

    def start(self, *, empty=False):
        if empty:
            shutil.rmtree(self.directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        command = [*self.command(), *self.options]
        log = self.directory / "server.log"
        self.process = Process(command, log, cwd=self.directory, env=self.env)
        try:
            self.process.wait_until(lambda: listens(self.port) and self.is_up())
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()

    def is_up(self):
        return True


class Consul(Server):
    """In development mode, so it forgets everything when it restarts."""

    type = "consul"
    env = {"CHECKPOINT_DISABLE": "1"}

    def command(self):
        ports = f"http={self.port} server={free_port()} serf_lan={free_port()}"
        settings = f"disable_update_check=true ports{{{ports} serf_wan=-1 dns=-1 grpc=-1}}"
        addresses = ["-bind=127.0.0.1", "-client=127.0.0.1"]
        return [needs("consul"), "agent", "-dev", "-node=one", *addresses, f"-hcl={settings}"]

    def is_up(self):
        return "member joined" in self.process.output

    def register(self, service, port, host="127.0.0.1", **more):
        entry = {"ID": f"{service}-{port}", "Name": service, "Address": host, "Port": port, **more}
        self.http.put("/v1/agent/service/register", json=entry).raise_for_status()

    def deregister(self, service, port):
        self.http.put(f"/v1/agent/service/deregister/{service}-{port}").raise_for_status()


class Etcd(Server):
    type = "etcd"

    def command(self):
        peer = f"http://127.0.0.1:{free_port()}"
        return [
            needs("etcd"),
            "--data-dir=data",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]

    def is_up(self):
        return self.http.get("/health").is_success

    def post(self, path, **body):
        return self.http.post(f"/v3/{path}", json=body).raise_for_status().json()

    def put(self, key, value, **more):
        return self.post("kv/put", key=encoded(key), value=encoded(value), **more)

    def register(self, service, port, host="127.0.0.1", **more):
        value = json.dumps({"address": host, "port": port})
        return self.put(f"/cordis/services/{service}/{port}", value, **more)

    def deregister(self, service, port):
        self.post("kv/deleterange", key=encoded(f"/cordis/services/{service}/{port}"))

    def require_password(self, password):
        self.post("auth/user/add", name="root", password=password)
        self.post("auth/role/add", name="root")
        self.post("auth/user/grant", user="root", role="root")
        self.post("auth/enable")


class EtcdWithClientCertificates(Etcd):
    """Also listens at `tls_url`, for clients that have a certificate from `authority`."""

    def __init__(self, directory, authority):
        self.tls_url = f"https://127.0.0.1:{free_port()}"
        cert, key = authority.issue("etcd")
        files = [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={authority.cert}"]
        super().__init__(directory, "--client-cert-auth", *files)

    def command(self):
        return [*super().command(), f"--listen-client-urls={self.url},{self.tls_url}"]


class Redis(Server):
    type = "redis"

    def __init__(self, directory, *options):
        super().__init__(directory, *options)
        self.url = f"redis://127.0.0.1:{self.port}"

    def command(self):
        listen = ["--bind", "127.0.0.1", "--port", self.port]
        return [needs("redis-server"), *listen, "--appendonly", "yes", "--appendfsync", "always"]

    def is_up(self):
        return "Ready to accept" in self.process.output

    def cli(self, *arguments):
        command = [needs("redis-cli"), "-p", str(self.port), *arguments]
        subprocess.run(command, check=True, capture_output=True)


def encoded(text):
    return b64encode(text.encode()).decode()


def section(server, **more):
    """For `discovery:` or `registry:`."""
    return {"type": server.type, "endpoints": [server.url], **more}
