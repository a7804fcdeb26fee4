"""A real Kubernetes control plane on loopback. It has no kubelet, so no pod ever runs."""

import json
import ssl

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cordis_runtime.ports import free_port
from tests.support.cluster import Etcd
from tests.support.processes import Process, listens, needs

_CONTROLLERS = "deployment,replicaset,statefulset,serviceaccount,endpointslice"


class ControlPlane:
    """`stack` is an ExitStack, which stops it."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_cert = directory / "certs" / "apiserver.crt"
        self._stack = stack
        self._etcd = Etcd(directory / "etcd")
        stack.callback(self._etcd.kill)
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (directory / "accounts.key").write_bytes(key)
        (directory / "tokens.csv").write_text("admin-token,admin,1,system:masters\n")
        self.start_api()
        cluster = {"server": self.url, "certificate-authority": str(self.ca_cert)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "admin-token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        usual = ["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"]
        self._run("kube-scheduler", *usual)
        self._run("kube-controller-manager", *usual, f"--controllers={_CONTROLLERS}")

    def start_api(self):
        self.api = self._run(
            "kube-apiserver",
            f"--etcd-servers={self._etcd.url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-account-issuer={self.url}",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self.api.wait_until(lambda: listens(self.port), timeout=120)
        self.http = httpx.Client(
            base_url=self.url,
            headers={"authorization": "Bearer admin-token"},
            verify=ssl.create_default_context(cafile=self.ca_cert),
            trust_env=False,
            timeout=60,
        )
        self.api.wait_until(lambda: self.http.get("/readyz").is_success, timeout=120)

    def path(self, api, kind, namespace=None):
        plural = kind.lower().replace("policy", "policie") + "s"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/{'apis' if '/' in api else 'api'}/{api}{scope}/{plural}"

    def apply(self, manifest):
        """As `kubectl apply --server-side` does. Gives the warnings; an unknown field fails."""
        metadata = manifest["metadata"]
        path = self.path(manifest["apiVersion"], manifest["kind"], metadata.get("namespace"))
        response = self.http.patch(
            f"{path}/{metadata['name']}",
            params={"fieldManager": "test", "fieldValidation": "Strict"},
            headers={"content-type": "application/apply-patch+yaml"},
            content=json.dumps(manifest),
        )
        assert response.is_success, response.text
        return response.headers.get_list("warning")

    def create(self, api, kind, metadata, **body):
        manifest = {"apiVersion": api, "kind": kind, "metadata": metadata, **body}
        response = self.http.post(self.path(api, kind, metadata.get("namespace")), json=manifest)
        assert response.is_success, response.text

    def items(self, api, kind, namespace):
        return self.http.get(self.path(api, kind, namespace)).raise_for_status().json()["items"]

    def _run(self, program, *options):
        log = self.directory / f"{program}.log"
        process = Process([needs(program), *options], log, cwd=self.directory)
        self._stack.callback(process.kill)
        return process
