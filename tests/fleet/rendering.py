"""Runs `cordis k8s render`, and reads its output as Kubernetes would: as YAML 1.1."""

import json
from base64 import b64decode

from ruamel.yaml import YAML

from tests.support.processes import cordis


def run_render(directory, config, *options, env=None):
    text = config if isinstance(config, str) else json.dumps(config)
    (directory / "harness.yaml").write_text(text)
    return cordis("k8s", "render", *options, cwd=directory, env=env)


class Rendered:
    def __init__(self, directory, config, *options, env=None):
        done = run_render(directory, config, *options, env=env)
        assert done.returncode == 0, done.stderr
        self.text, self.said = done.stdout, done.stderr
        yaml = YAML(typ="safe", pure=True)
        yaml.version = (1, 1)
        self.manifests = list(yaml.load_all(self.text))

    def find(self, kind, name=None):
        found = (m for m in self.manifests if m["kind"] == kind)
        return next((m for m in found if name in (None, m["metadata"]["name"])), None)

    def container(self, kind, name=None):
        return self.find(kind, name)["spec"]["template"]["spec"]["containers"][0]

    def env(self, kind, name=None):
        """Each variable's value, or else where it is in the Secret."""
        entries = self.container(kind, name)["env"]
        return {e["name"]: e.get("value") or e["valueFrom"]["secretKeyRef"] for e in entries}

    def mount(self, directory):
        """Writes the ConfigMap's files as the gateway's pod sees them. Gives its configuration."""
        config_map = self.find("ConfigMap")
        data = {key: b64decode(text) for key, text in config_map.get("binaryData", {}).items()}
        data |= {key: text.encode() for key, text in config_map["data"].items()}
        volume = self.find("StatefulSet")["spec"]["template"]["spec"]["volumes"][0]
        for item in volume["projected"]["sources"][0]["configMap"]["items"]:
            (directory / item["path"]).parent.mkdir(parents=True, exist_ok=True)
            (directory / item["path"]).write_bytes(data[item["key"]])
        return directory / "harness.yaml"


def contract_file(directory, name, **discovery):
    contract = {"name": name, "input_schema": {"type": "object"}, "output_schema": {}, **discovery}
    (directory / f"{name}.yaml").write_text(json.dumps(contract))
    return f"{name}.yaml"
