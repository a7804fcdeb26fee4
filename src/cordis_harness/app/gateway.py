"""Builds the parts of one gateway, and says how they start, change and stop."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Mapping

from cordis_harness.api.approval_tool import ApprovalTool
from cordis_harness.api.calls import CallRoutes
from cordis_harness.api.chat_tools import ChatRoutes
from cordis_harness.api.connect_pages import ConnectPages
from cordis_harness.api.connections import ConnectionRoutes
from cordis_harness.api.dashboard import DashboardRoutes
from cordis_harness.api.front import FrontDoor
from cordis_harness.api.keys import KeyRoutes
from cordis_harness.api.mcp.directory import Directory
from cordis_harness.api.mcp.features import FeatureCalls
from cordis_harness.api.mcp.notices import Notices
from cordis_harness.api.mcp.request_state import Sealer
from cordis_harness.api.mcp.rounds import Rounds
from cordis_harness.api.mcp.routes import McpRoutes
from cordis_harness.api.mcp.tasks import Tasks
from cordis_harness.api.mcp.tool_calls import ToolCalls
from cordis_harness.api.mcp.tool_results import ToolResults
from cordis_harness.api.monitoring import MonitoringRoutes
from cordis_harness.api.openapi import OpenApiRoutes
from cordis_harness.api.operator import OperatorRoutes
from cordis_harness.api.pipelines import PipelineRoutes
from cordis_harness.api.router import Router
from cordis_harness.api.runs import RunRoutes
from cordis_harness.api.sign_in import SignInRoutes
from cordis_harness.app.discovery import Discovery
from cordis_harness.app.draft import Draft
from cordis_harness.app.layers import layers, stacked
from cordis_harness.app.overrides import Overrides
from cordis_harness.app.pipelines import PipelineLoader
from cordis_harness.app.reload import Commit, Reloader
from cordis_harness.app.rights import PatternWatch
from cordis_harness.audit.log import AuditLog
from cordis_harness.auth.access import Gate
from cordis_harness.auth.callers import new_buckets
from cordis_harness.auth.keys import Keys
from cordis_harness.auth.managed import ManagedKeys
from cordis_harness.catalog.autoscale import Autoscaler
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.dispatcher import Dispatcher
from cordis_harness.catalog.layers import PluginLayers
from cordis_harness.catalog.targets import TargetFactory
from cordis_harness.config.harness import Config
from cordis_harness.core.events import Events
from cordis_harness.core.target import Target
from cordis_harness.credentials.broker import Broker
from cordis_harness.database.changes import Changes
from cordis_harness.database.database import Database
from cordis_harness.database.errors import DatabaseError, WrongDatabase
from cordis_harness.lock.file import lock_path
from cordis_harness.lock.guard import LockGuard
from cordis_harness.lock.history import ToolHistory
from cordis_harness.pipelines.registry import Registry
from cordis_harness.pipelines.run import RunContext
from cordis_harness.policies.admission import Admission
from cordis_harness.policies.cache import ResultCache
from cordis_harness.policies.fallback import FallbackContext
from cordis_harness.registry.stores import new_store
from cordis_harness.runs.parts import Parts
from cordis_harness.runs.runs import Runs
from cordis_harness.runs.storage import Storage
from cordis_harness.telemetry.recorder import Recorder
from cordis_harness.toolset.search.finder import Finder
from cordis_harness.toolset.tools import Toolset
from cordis_protocol.findings import ConfigError
from cordis_runtime import tasks
from cordis_runtime.logs import LogWriter


class Gateway:
    def __init__(self, config: Config, environ: Mapping[str, str], log_writer: LogWriter) -> None:
        self.stopping = asyncio.Event()  # endless streams must end when this is set
        self.admission = Admission(config.settings.server.max_body_bytes)
        self._environ = environ
        self._has_started = False
        self._bucket_of = new_buckets()
        events, clock = Events(), time.monotonic
        keys = self._keys = Keys.load(config, environ)
        self._database = Database(config.settings.database, config.data_dir, keys.derive)
        self._changes = Changes(self._database)
        self.broker = Broker(
            lambda: self.reloader.config, self._database, self._changes, keys.derive
        )
        factory = TargetFactory(events, keys.issuer_for, clock)
        catalog = self._catalog = Catalog(events, factory, self._stacked, clock)
        dispatcher = self.dispatcher = Dispatcher(catalog, events)
        self._cache = ResultCache()
        fallbacks = FallbackContext(dispatcher, self._cache, clock)
        self._telemetry = Recorder(log_writer)
        self._telemetry.subscribe(events, catalog)
        self._audit = None
        if config.settings.audit.enabled:
            self._audit = AuditLog(config, keys.audit_key(), keys.hash_user, dispatcher, events)
        self._autoscaler = Autoscaler(catalog)
        self._layers = layers(
            self._telemetry,
            self._audit.recorder if self._audit else None,
            self._autoscaler,
            PluginLayers(events, fallbacks, clock, admission=self.admission),
        )
        self._lock = LockGuard(lock_path(config), catalog)
        self._history = ToolHistory(config.data_dir, catalog, events)
        self._loader = PipelineLoader()
        self._pipelines = Registry(catalog, RunContext(fallbacks, events, keys.hash_user))
        self.reloader = Reloader(
            config, environ, keys, catalog, events, self._loader, self._prepare, self.broker
        )
        PatternWatch(lambda: self.reloader.config, catalog, events)
        store = new_store(config)
        self._overrides = Overrides(self.reloader, catalog, store, events)
        self._discovery = Discovery(catalog, store, events, environ, self.reloader.new_pool)
        self._finder = Finder(Toolset(catalog))
        self.router = Router()
        self.front = FrontDoor(self.router, events, self.admission)
        self._managed_keys = ManagedKeys(
            self._database, self._changes, self._bucket_of, self.front.cut_off
        )
        parts = Parts(
            Storage(self._database),
            dispatcher,
            catalog,
            self._pipelines,
            events,
            self.admission.budget,
            lambda principal: self.front.gate.caller_of(principal),
            self._audit.recorder.blockage if self._audit else lambda: None,
        )
        self._runs = Runs(parts, keys.derive("runs"), self.stopping)
        self._add_routes(events)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leave it after the last call has ended."""
        await self._read_database()
        async with (
            contextlib.aclosing(self._database),
            contextlib.aclosing(self.broker),
            contextlib.aclosing(self._catalog),  # closed late: the audit log's anchor makes a call
            contextlib.aclosing(self._telemetry),
            self._audit.running() if self._audit else contextlib.nullcontext(),
            self._overrides.following_the_store(),
            contextlib.aclosing(self._discovery),
            contextlib.aclosing(self._finder),
        ):
            with contextlib.suppress(OSError):  # if made later, it would not be hidden from plugins
                self.reloader.config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            await self.reloader.start()
            async with (
                tasks.supervising(
                    self._await_start,
                    self._autoscaler.run,
                    self._expire,
                    self._changes.follow,
                    self._lock.follow,
                    self._history.run,
                ),
                self._runs.running(lambda: self.reloader.config.settings.server.shutdown_grace_s),
            ):
                yield

    def unready_reason(self) -> str | None:
        blockage = self._audit.recorder.blockage() if self._audit else None
        return blockage or (None if self._has_started else "plugins are starting")

    def _stacked(self, target: Target) -> Target:
        return stacked(target, self._layers)

    def _add_routes(self, events: Events) -> None:
        catalog, dispatcher, front = self._catalog, self.dispatcher, self.front
        toolset, finder = self._finder.toolset, self._finder
        directory = Directory(catalog, dispatcher, events)
        approval, results = ApprovalTool(self._runs), ToolResults(directory, toolset)
        notices = Notices(toolset, approval, directory, dispatcher, events, front, self.stopping)
        sealer = Sealer(self._keys.derive("request-state"))
        rounds = Rounds(dispatcher, sealer, notices.expect_url, self.stopping)
        mcp_tasks = Tasks(self._runs, rounds, results, self.stopping)
        tool_calls = ToolCalls(rounds, mcp_tasks, results, approval, toolset, finder, self._runs)
        features = FeatureCalls(dispatcher, directory, rounds, notices)
        audit_directory = self._audit.directory if self._audit else None
        connections = ConnectionRoutes(self.broker, catalog, events)
        for routes in (
            CallRoutes(dispatcher, self._runs),
            RunRoutes(self._runs),
            PipelineRoutes(dispatcher, self._runs, catalog),
            SignInRoutes(front),
            connections,
            ConnectPages(self.broker, catalog, front, events),
            McpRoutes(toolset, events, tool_calls, features, notices),
            ChatRoutes(dispatcher, toolset, finder, approval, self._runs),
            OpenApiRoutes(toolset),
            OperatorRoutes(catalog, self.reloader.reload, self._overrides.patch),
            KeyRoutes(self._managed_keys, front, catalog, events, connections.delete_named),
            MonitoringRoutes(
                catalog, self._telemetry, front, self._keys, self.unready_reason, self._runs
            ),
            DashboardRoutes(
                catalog,
                self._telemetry,
                self.unready_reason,
                audit_directory,
                self._runs,
                self._lock,
                self._history,
            ),
        ):
            routes.add_to(self.router)

    def _prepare(self, draft: Draft) -> Commit:
        """Does all that may raise ConfigError. The commit may not."""
        config, settings = draft.config, draft.config.settings
        gate = Gate(config, self._bucket_of, self._managed_keys, getattr(self.front, "gate", None))
        pipelines, _ = self._loader.load(config)
        switch_lock = self._lock.prepare()
        switch_discovery = self._discovery.prepare(config)

        def commit() -> None:
            logging.getLogger("cordis").setLevel(settings.log.level.upper())
            self.front.gate = gate
            self.admission.configure(settings.server, settings.governance.priority)
            self._telemetry.configure(settings.log, settings.tracing, self._environ)
            if self._audit:
                self._audit.recorder.settings = settings.audit
            self._runs.parts.settings = settings.runs
            switch_lock()
            self._pipelines.serve(pipelines)
            self._finder.configure(settings.search, config.directory)
            switch_discovery()

        return commit

    async def _read_database(self) -> None:
        """One that is down stops only what needs it. One that is not ours stops the start."""
        try:
            await self._changes.poll()
        except WrongDatabase as error:
            raise ConfigError(f"the database cannot be used: {error.reason}") from None
        except DatabaseError:
            pass  # it has been logged

    async def _await_start(self) -> None:
        await self._catalog.settled(None)
        self._has_started = True

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._cache.drop_expired(time.monotonic())
