"""Makes a plugin's pool, with its replicas on their way up."""

from collections.abc import Callable, Mapping

from cordis_harness.auth.signing import Signing
from cordis_harness.backends.registry import new_backend
from cordis_harness.catalog.local_replicas import LocalProcesses
from cordis_harness.catalog.pool import Pool
from cordis_harness.config.governance import Requirements
from cordis_harness.config.harness import Config, PluginSource
from cordis_harness.credentials.broker import Broker
from cordis_harness.discovery.reconciler import require_own_name
from cordis_harness.policies import compliance
from cordis_harness.processes.environment import inheritable
from cordis_protocol.contract import Contract

# How long a new plugin is waited for: one that runs elsewhere, and one that is being started.
_JOIN_S = (2, 15)
_LONG_JOIN_S = (3, 120)


def new_pool(
    source: PluginSource,
    config: Config,
    environ: Mapping[str, str],
    signing: Signing,
    requirements: Callable[[], Requirements],
    broker: Broker,
    *,
    waits_long: bool,
) -> Pool:
    """`requirements` are read anew for each contract. It `waits_long` if that holds no call up."""
    plugin, settings = source.config, config.settings
    env = inheritable(environ)

    def validate(contract: Contract) -> None:
        compliance.validate(contract, requirements())
        require_own_name(source, contract)

    reads_file = bool(plugin.spec and "://" not in plugin.spec)  # a large one takes a moment
    accounts, limit = broker.accounts_for(source), settings.server.max_body_bytes
    pool = Pool(
        source,
        lambda url: new_backend(source, url, limit, env | plugin.env, accounts),
        validate,
        (_LONG_JOIN_S if waits_long else _JOIN_S)[plugin.is_local or reads_file],
    )
    pool.accounts = accounts
    if plugin.is_native and plugin.is_local:
        env["CORDIS_LOG_LEVEL"] = settings.log.level
        env |= settings.tracing.plugin_environment()
        pool.supplier = LocalProcesses(pool, env | signing.environment(plugin) | plugin.env)
        pool.supplier.resize(plugin.scaling.min if plugin.scaling else plugin.replicas)
    else:
        pool.set_urls(plugin.urls or ([""] if plugin.is_local or plugin.spec else []))
    return pool
