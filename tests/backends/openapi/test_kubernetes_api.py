"""A real Kubernetes API server, through the Swagger 2.0 document that it serves itself."""

import contextlib

import pytest

from tests.support.kubernetes import ControlPlane


@pytest.mark.timeout(400)
def test_an_object_is_created_patched_listed_and_deleted(tmp_path, start_gateway):
    with contextlib.ExitStack() as stack:
        (directory := tmp_path / "cluster").mkdir()
        cluster = ControlPlane(directory, stack)
        entry = {
            "name": "kube",
            "protocol": "openapi",
            "endpoint": cluster.url,
            "spec": f"{cluster.url}/openapi/v2",
            "ca_cert": str(cluster.ca_cert),
            "headers": {"Authorization": "Bearer admin-token"},
            "timeout_ms": 60_000,
        }
        gateway = start_gateway({"plugins": [entry]})
        gateway.wait_for("kube")

        def call(verb, **params):
            return gateway.call(
                f"{verb}CoreV1NamespacedService", {"namespace": "default", **params}
            )

        service = {
            "metadata": {"name": "web"},
            "spec": {"ports": [{"port": 80, "targetPort": 8080}]},
        }
        assert call("create", **service).json()["meta"]["http"]["status"] == 201
        refusal = call("create", **service).json()["error"]
        assert refusal["data"]["details"]["reason"] == "AlreadyExists"
        call("patch", name="web", body={"metadata": {"labels": {"a": "1", "b": "2"}}})
        call("patch", name="web", body=[{"op": "remove", "path": "/metadata/labels/a"}])
        listed = call("list", labelSelector="b=2").json()
        assert [item["metadata"]["labels"] for item in listed["result"]["items"]] == [{"b": "2"}]
        assert "contract_violation" not in listed["meta"]
        assert call("delete", name="web").status_code == 200
        assert call("list", labelSelector="b=2").json()["result"]["items"] == []
