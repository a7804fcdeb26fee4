"""Moves a configuration into a cluster: its plugins become Services, and its secrets keys."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cordis_harness.cli.kubernetes.gateway import VOLUME_DIR, gateway_manifests
from cordis_harness.cli.kubernetes.parts import Manifest, Options
from cordis_harness.cli.kubernetes.plugin import Workload
from cordis_harness.cli.kubernetes.portable import Portable
from cordis_harness.cli.kubernetes.secrets import Secret
from cordis_harness.config.plugin import PluginConfig
from cordis_protocol.contract import Contract
from cordis_protocol.findings import Finding, Place, raise_faults
from cordis_runtime.http import is_loopback, url_of
from cordis_runtime.yaml_file import VARIABLE, read_contract

FindFiles = Callable[[Path, str], list[Path]]  # from a directory, by a pattern


class Rendering:
    """The `manifests`, `notes`, and `secret` to be made by hand. Raises ConfigError."""

    def __init__(
        self, path: Path, environ: Mapping[str, str], options: Options, find_pipelines: FindFiles
    ) -> None:
        self.secret = Secret(f"{options.name}-secrets")
        self.notes: list[Finding] = []
        self._options = options
        self._portable = Portable(path, environ, self.secret)
        self._given = self._portable.config.settings
        self._moved = self._portable.settings
        self._port = self._given.server.port or 8080
        self._services = {options.name, f"{options.name}-pods"}
        self._bound: dict[str, str] = {}

        self._move_gateway(find_pipelines)
        plugins = [m for i, p in enumerate(self._given.plugins) for m in self._move_plugin(i, p)]
        watches = self._move_discovery()
        replicas = self._replicas()
        if replicas > 1 and self._given.database is None:
            message = "with none, each gateway has its own runs, credentials and managed keys"
            self._note(("database",), message)
        elif server := (self._given.database or "").rpartition("@")[2].rpartition("://")[2]:
            self._note_loopback(("database",), (f"//{server}",))
        raise_faults(self.notes)
        gateway = gateway_manifests(self._portable, self.secret, options, replicas, watches)
        self.manifests: list[Manifest] = [*gateway, *plugins]

    def _move_gateway(self, find_pipelines: FindFiles) -> None:
        moved, portable = self._moved, self._portable
        moved["server"] = moved.get("server", {}) | {"host": "0.0.0.0", "port": self._port}
        moved["data_dir"] = str(VOLUME_DIR / "data")
        if self._given.auth is None:  # or each pod would make up a key of its own
            key = self.secret.require("CORDIS_ADMIN_KEY", "a key for operators and callers")
            moved["auth"] = {"keys": [{"name": "admin", "key": f"${{{key}}}", "admin": True}]}
        pipelines: dict[Path, str] = {}
        for index, pattern in enumerate(self._given.pipelines):
            place = ("pipelines", index)
            files = find_pipelines(portable.config.directory, pattern)
            if not files:
                self._note(place, f"no file matches {pattern!r}", is_fault="*" not in pattern)
            for file in (f for f in files if f.resolve() not in pipelines):
                pipelines[file.resolve()] = portable.add_file(file, place)
        if self._given.pipelines:
            moved["pipelines"] = list(pipelines.values())
        self._note_loopback(("cordis", "registry"), self._given.cordis.registry.endpoints)

    def _move_plugin(self, index: int, plugin: PluginConfig) -> list[Manifest]:
        place, entry = ("plugins", index), self._moved["plugins"][index]
        entry["name"] = plugin.name
        if plugin.spec and "://" not in plugin.spec:
            file = self._portable.config.directory / os.path.expanduser(plugin.spec)
            entry["spec"] = self._portable.add_file(file, (*place, "spec"))
        if not plugin.image:
            if plugin.path:
                self._note((*place, "path"), "a cluster needs its `image`", is_fault=True)
            elif plugin.command:
                self._note((*place, "command"), "the gateway's image must hold this program")
            self._note_loopback(place, plugin.urls)
            return []
        if plugin.protocol == "mcp" and plugin.command:
            message = "an MCP server in its own pod needs an `endpoint`, not a `command`"
            self._note((*place, "image"), message, is_fault=True)
        if any("@" in url.netloc or url.query for url in map(urlsplit, plugin.urls)):
            message = "its endpoint becomes a Service, so credentials must go in `headers`"
            self._note((*place, "image"), message, is_fault=True)
        workload = Workload(plugin, self._contract(place, plugin), self._options)
        if workload.name in self._services:
            message = f"its Service would be named {workload.name}, as another is"
            self._note((*place, "name"), message, is_fault=True)
        self._services.add(workload.name)
        if self._can_bind(workload):
            self._bound[plugin.name] = workload.name
        elif plugin.is_native and (plugin.scaling or plugin.replicas > 1):
            entry.setdefault("http_version", "1.1")  # HTTP/2 would send every call to one pod
            self._note(place, "its Service, and not the gateway, will balance its pods")
        env, gateway_port = self._plugin_environment(place, plugin, entry)
        for key in ("command", "env", "endpoints", "replicas", "scaling"):
            entry.pop(key, None)
        entry["endpoint"] = workload.endpoint
        return list(workload.manifests(env, gateway_port, labelled=plugin.name in self._bound))

    def _contract(self, place: Place, plugin: PluginConfig) -> Contract | None:
        directory = plugin.path and (plugin.path.parent if plugin.path.is_file() else plugin.path)
        file = plugin.contract or (directory and directory / "plugin.yaml")
        if file and file.exists():
            return read_contract(file)
        if plugin.is_native:
            self._note(place, "it has no `contract` file, so it gets the default resources")
        return None

    def _plugin_environment(
        self, place: Place, plugin: PluginConfig, entry: dict[str, Any]
    ) -> tuple[list[Manifest], int | None]:
        """A plugin's variables, and the gateway's port if the plugin fetches keys there."""
        secret, named = self.secret, self._portable.named
        env: list[Manifest] = []
        for name, value in plugin.env.items():
            text = entry["env"][name]
            if any(found[1] for found in VARIABLE.finditer(text)):
                env.append(
                    secret.variable(name, secret.key_for(named((*place, "env", name)), text))
                )
            else:
                env.append({"name": name, "value": value.replace("$", "$$")})
        if not (plugin.is_native or plugin.send_token) or "CORDIS_JWT_SECRET" in plugin.env:
            return env, None
        where = named((*place, "jwt_secret"))
        if plugin.jwt_secret:
            key = secret.key_for(where, entry["jwt_secret"])
        elif self._given.governance.tokens.algorithm == "HS256":
            key = secret.new_key(where, f"the output of `cordis secret {plugin.name}`")
        else:
            scheme = "https" if self._given.server.tls_cert else "http"
            gateway = url_of(self._options.host(self._options.name), self._port, scheme)
            keys = {"name": "CORDIS_JWKS_URL", "value": f"{gateway}/.well-known/jwks.json"}
            return [*env, keys, {"name": "CORDIS_PLUGIN_NAME", "value": plugin.name}], self._port
        return [*env, secret.variable("CORDIS_JWT_SECRET", key)], None

    def _can_bind(self, workload: Workload) -> bool:
        """Whether the gateway can call its pods one by one. A certificate names the Service."""
        discovery = self._given.discovery
        sees_them = discovery is None or (
            discovery.type == "kubernetes"
            and not (discovery.filter or discovery.endpoints)
            and discovery.namespace in (None, self._options.namespace)
        )
        return sees_them and workload.config.is_native and not workload.is_tls

    def _move_discovery(self) -> str | None:
        """Gives the namespace that the gateway watches, if any."""
        given = self._given.discovery
        if self._bound:
            moved = self._moved["discovery"] = self._moved.get("discovery") or {}
            moved["type"] = "kubernetes"
            moved["services"] = [*(given.services if given else ()), *self._bound.values()]
            moved["bind"] = moved.get("bind", {}) | self._bound
        if given is None:
            return self._options.namespace if self._bound else None
        self._note_loopback(("discovery",), given.endpoints)
        if given.type == "kubernetes" and not given.endpoints:
            return given.namespace or self._options.namespace
        return None

    def _replicas(self) -> int:
        is_shared = self._given.cordis.registry.type in ("redis", "etcd")
        replicas = self._options.replicas or (2 if is_shared else 1)
        if replicas > 1 and not is_shared:
            message = "without Redis or etcd, a PATCH reaches only one of the gateways"
            self._note(("cordis", "registry"), message)
        return replicas

    def _note_loopback(self, place: Place, urls: tuple[str, ...]) -> None:
        if any(is_loopback(urlsplit(url).hostname or "") for url in urls):
            self._note(place, "in a cluster, this endpoint is the gateway's own pod")

    def _note(self, place: Place, message: str, *, is_fault: bool = False) -> None:
        self.notes.append(self._portable.config.file.finding(place, message, is_fault=is_fault))
