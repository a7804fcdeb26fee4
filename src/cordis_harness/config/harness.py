"""`harness.yaml` as a whole, and reading it together with the files that it names."""

import functools
import hashlib
import os
import re
import ssl
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cordis_harness.config.curation import SearchSettings
from cordis_harness.config.fleet import DiscoverySettings, RegistrySettings
from cordis_harness.config.governance import AuditSettings, AuthSettings, GovernanceSettings
from cordis_harness.config.hidden import Hidden, NamedFiles
from cordis_harness.config.pipeline import matching_files
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.config.runs import RunSettings
from cordis_harness.config.server import ServerSettings
from cordis_harness.config.telemetry import LogSettings, TracingSettings
from cordis_protocol.contract import BreakerSettings, Contract, Milliseconds, RetryCount, Settings
from cordis_protocol.findings import ConfigError, Finding, raise_faults, read_file
from cordis_runtime.cluster.access import read_pem
from cordis_runtime.yaml_file import YamlFile, read_contract

_POSTGRES_URL = re.compile(
    r"postgres(ql)?(\+psycopg)?://([^@]*@)?(\[[^/]+\]|[^/:?@]*)(:\d+)?([/?]\S*)?"
)


class GlobalSettings(Settings, frozen=True, kw_only=True):
    registry: RegistrySettings = RegistrySettings()
    """Where runtime overrides and discovered plugins are kept."""
    circuit_breaker: BreakerSettings | None = None
    """For methods whose entry and contract do not say."""
    timeout_ms: Milliseconds | None = None
    """For methods whose entry and contract do not say."""
    retry_count: RetryCount | None = None
    """For methods whose entry and contract do not say."""


class HarnessSettings(Settings, frozen=True, kw_only=True):
    server: ServerSettings = ServerSettings()
    """The listening socket and its limits."""
    data_dir: Path | None = None
    """For the audit log, generated keys and runtime overrides. Default `.cordis`."""
    database: str | None = None
    """A PostgreSQL URL, for runs, credentials and managed keys. Default: SQLite in `data_dir`."""
    auth: AuthSettings | None = None
    """Who may call. Without it, local callers may, and an admin key is generated."""
    plugins: tuple[PluginConfig, ...] = ()
    """The tools."""
    pipelines: tuple[str, ...] = ()
    """Pipeline files; `*` matches several."""
    cordis: GlobalSettings = GlobalSettings()
    """The registry, and policy for all plugins."""
    discovery: DiscoverySettings | None = None
    """Where to find further plugins."""
    search: SearchSettings = SearchSettings()
    """How tools are searched."""
    runs: RunSettings = RunSettings()
    """Calls that are stored: their limits, retention and approval."""
    audit: AuditSettings = AuditSettings()
    """The audit log."""
    governance: GovernanceSettings = GovernanceSettings()
    """What every plugin must declare."""
    log: LogSettings = LogSettings()
    """The log."""
    tracing: TracingSettings = TracingSettings()
    """Export of traces."""


@dataclass(frozen=True)
class PluginSource:
    """A plugin's settings with the files that they name, so that a reload reads all or nothing."""

    config: PluginConfig
    directory: Path  # where its relative paths start
    contract: Contract | None = None
    ca_cert: bytes | None = None
    client_cert: bytes | None = None
    client_key: bytes | None = None
    context_fields: tuple[str, ...] | None = None  # if discovered: all that its tokens may carry
    hidden: Hidden | None = None  # what its processes must not read
    issuer_ca_cert: bytes | None = None  # of its `credentials`

    @property
    def is_discovered(self) -> bool:
        return self.context_fields is not None

    @cached_property
    def gets_baggage(self) -> bool:
        """Baggage often names users, so by default it stays among the operator's own plugins."""
        if self.config.send_baggage is None:
            return self.config.is_native and not self.is_discovered
        return self.config.send_baggage

    def connects_like(self, other: "PluginSource") -> bool:
        return self._connection() == other._connection()

    def _connection(self) -> tuple[object, ...]:
        contract = self.contract and self.contract.digest
        pems = self.ca_cert, self.client_cert, self.client_key, self.issuer_ca_cert
        return self.config.connection, self.context_fields, contract, pems


class ConfigFile:
    """The settings alone, for commands that have no need of the plugins' files."""

    def __init__(self, path: Path, environ: Mapping[str, str] = os.environ) -> None:
        self.file = YamlFile(path, environ)
        self.settings = self.file.read(HarnessSettings)
        self.directory = path.absolute().parent
        self.data_dir = self.settings.data_dir or self.directory / ".cordis"


class Config(ConfigFile):
    def __init__(self, path: Path, environ: Mapping[str, str] = os.environ) -> None:
        super().__init__(path, environ)
        self.plugins: dict[str, PluginSource] = {}
        faults: list[Finding] = []
        for index, plugin in enumerate(self.settings.plugins):
            try:
                self.plugins[plugin.name] = self._source(index, plugin)
            except ConfigError as error:
                faults += error.findings
        cert, key = self.settings.server.tls_cert, self.settings.server.tls_key
        if cert and key and (problem := _pair_problem(cert, key)):
            faults.append(self.file.finding(("server", "tls_cert"), problem))
        if problem := _database_problem(self.settings.database):
            faults.append(self.file.finding(("database",), problem))
        raise_faults(faults)

    def plugin_finding(
        self, name: str, *place: str | int, message: str, is_fault: bool = True
    ) -> Finding:
        index = list(self.plugins).index(name)
        return self.file.finding(("plugins", index, *place), message, is_fault=is_fault)

    def _source(self, index: int, plugin: PluginConfig) -> PluginSource:
        def fault(key: str, message: str) -> ConfigError:
            return ConfigError(self.file.finding(("plugins", index, key), message))

        def pem(key: str) -> bytes | None:
            try:
                return read_pem(getattr(plugin, key))
            except ConfigError as error:
                raise fault(key, str(error)) from None

        if plugin.name in self.plugins:
            raise fault("name", f"another plugin is named {plugin.name!r}")
        if not (plugin.urls or plugin.is_local or plugin.spec):
            raise fault("name", "this plugin needs `endpoint`, `endpoints`, `path` or `command`")
        if plugin.path and not plugin.path.exists():
            raise fault("path", f"there is no {plugin.path}")
        directory = plugin.path if plugin.path and plugin.path.is_dir() else None
        if directory and not plugin.command and not (directory / "main.py").is_file():
            raise fault("path", f"there is no main.py in {directory}; add one, or set `command`")
        cert, key = plugin.client_cert, plugin.client_key
        if cert and key and (problem := _pair_problem(cert, key)):
            raise fault("client_cert", problem)
        contract = _contract_in(plugin.contract) if plugin.contract else None
        if contract and (plugin.protocol or contract.spec.protocol) == "jsonrpc":
            contract.require_fit_for_jsonrpc()
        pems = pem("ca_cert"), pem("client_cert"), pem("client_key")
        hidden = self._hidden_from(plugin) if plugin.isolate and plugin.is_local else None
        try:
            issuer_ca = read_pem(plugin.credentials.ca_cert if plugin.credentials else None)
        except ConfigError as error:
            raise fault("credentials", str(error)) from None
        return PluginSource(
            plugin, self.directory, contract, *pems, hidden=hidden, issuer_ca_cert=issuer_ca
        )

    def _hidden_from(self, plugin: PluginConfig) -> Hidden:
        folder = plugin.path or self.directory
        folder = folder if folder.is_dir() else folder.parent
        words = (*plugin.command, *plugin.env.values())
        named = (folder / word.rpartition("=")[2] for word in words)
        spared = tuple(path for path in named if os.path.isfile(path))
        return Hidden(self.data_dir, self.file.path.absolute(), self._named_files, spared)

    @functools.cached_property
    def _named_files(self) -> NamedFiles:
        named, plugins = NamedFiles.of(self.file.path.absolute()), self.settings.plugins
        keys = (self.settings.server.tls_key, *(one.client_key for one in plugins))
        documents = (one.spec for one in plugins if one.spec and "://" not in one.spec)
        definitions = [
            *(one.contract for one in plugins if one.contract),
            *(self.directory / os.path.expanduser(document) for document in documents),
        ]
        for pattern in self.settings.pipelines:
            definitions += matching_files(self.directory, pattern)
        named.keys = named.keys.union(filter(None, keys))
        named.definitions = named.definitions.union(map(os.path.realpath, definitions))
        return named


_contracts = weakref.WeakValueDictionary[tuple[Path, bytes], Contract]()


def _contract_in(path: Path) -> Contract:
    """A reload parses only the files that have changed."""
    key = path, hashlib.sha256(read_file(path)).digest()
    contract = _contracts.get(key) or read_contract(path)
    return _contracts.setdefault(key, contract)


def _database_problem(url: str | None) -> str | None:
    """Why the URL cannot be used, if so, without quoting it."""
    if url is None:
        return None
    if url.count("@") > 1:  # a part of the password would be taken for the host, and logged
        return "write an @ in the user's name or the password as %40"
    if not _POSTGRES_URL.fullmatch(url):
        return "write it like postgresql://USER:PASSWORD@HOST:5432/NAME, or leave it out for SQLite"
    return None


def _pair_problem(cert: Path, key: Path) -> str | None:
    """Why a TLS certificate and its key cannot be used, if so."""
    try:
        if b"CERTIFICATE-----" not in read_file(cert):
            return f"{cert} holds no certificate in PEM format"
        if b"PRIVATE KEY-----" not in read_file(key):
            return f"{key} holds no private key in PEM format"
        if b"ENCRYPTED" in read_file(key):
            return f"{key} is locked with a passphrase; unlock it with `openssl pkey`"
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ConfigError as error:
        return str(error)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            return f"{key} is not the key of {cert}"
        return f"{cert} or {key} is not usable ({error.reason or 'damaged'})"
    return None
