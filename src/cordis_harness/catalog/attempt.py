"""One attempt at a call: choose a replica, send with a token and a timer, check the answer."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from cordis_harness.catalog.blame import Attempt, blame_for
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.catalog.replica import Replica
from cordis_harness.config.policy import Policy
from cordis_harness.core.call import Call, Clock, Reply
from cordis_harness.core.events import ContractViolated, Events
from cordis_harness.core.failure import Blame, Failure, violation
from cordis_harness.policies import balance, intake
from cordis_harness.policies.breaker import BreakerRule
from cordis_harness.policies.claims import Issuer, Mint
from cordis_harness.policies.fallback import Diverted
from cordis_protocol import large_json, rpc
from cordis_protocol.contract import Method
from cordis_runtime.timers import Timers

# A passed health check closes it too, so this only has to cover the time between checks.
_TRANSPORT_RULE = BreakerRule(threshold=5, cooldown_s=5)
_EXPLAIN_S = (0.05, 0.5)  # at least, at most


@dataclass
class Attempts:
    """The innermost service of a method's stack."""

    plugin: Plugin
    name: str
    policy: Policy
    issuer: Issuer | None
    events: Events
    timers: Timers
    clock: Clock
    random: Callable[[], float]

    def __post_init__(self) -> None:
        self._minters: dict[Method, Mint] = {}
        self._timeout_s = (self.policy.attempt_timeout_ms or float("inf")) / 1000

    async def __call__(self, call: Call) -> Reply:
        started = self.clock()
        time_left = call.deadline - started
        if time_left <= 0:
            raise Failure("timeout", "The deadline passed before the call could be sent")
        replica, method = self._choose(call, started)
        token = self._token(call, method)
        own_timeout = self._timeout_s < time_left
        if own_timeout:
            time_left = self._timeout_s
        call.attempts += 1
        call.tried += (replica,)
        breaker, load = replica.breaker, replica.load
        is_probe = breaker.opened_at is not None and breaker.admit()
        transport_failed = None
        load.in_flight += 1
        try:
            with self.timers.after(time_left):
                reply = await replica.backend.call(method, call, token, time_left)
            transport_failed = False
        except (Failure, TimeoutError) as error:
            if isinstance(error, Failure):
                transport_failed = error.blame is Blame.TRANSPORT
            attempt = Attempt(call, replica, started, time_left, own_timeout)
            raise self._failed(attempt, error) from None
        finally:
            load.in_flight -= 1
            if transport_failed or is_probe or breaker.streak:
                breaker.record(_TRANSPORT_RULE, self.clock(), transport_failed, is_probe)
        now = replica.answered_at = replica.served_at = self.clock()
        load.record(now - started, now)
        replica.latency[self.name].record(now - started, now)
        if problem := method.output_problem(reply.value):
            broken = violation(str(problem), problem.path)
            self._note_violation(call, replica, broken)
            if self.policy.on_violation != "warn":
                raise broken
            reply.violation = broken.message
        if reply.size >= large_json.LARGE:
            await large_json.let_others_run()
        return reply

    def has_untried_replica(self, call: Call) -> bool:
        return bool(self._untried(call))

    async def explain(self, call: Call, failure: Failure) -> None:
        """Adds the plugin's `user_message`. Best effort: nothing here may hide the real error."""
        replicas = [
            r for r in (*reversed(call.tried), *self.plugin.pool.ready) if isinstance(r, Replica)
        ]
        method = self._method_of(replicas[0]) if replicas else None
        if method is None or "user_message" in failure.data:
            return
        code = failure.data.get("error_code", failure.kind.upper())
        try:
            async with asyncio.timeout(
                min(max(call.deadline - self.clock(), _EXPLAIN_S[0]), _EXPLAIN_S[1])
            ):
                message = await replicas[0].backend.explain(code, self._token(call, method))
        except (Failure, TimeoutError):
            return
        if message:
            failure.data["user_message"] = message

    def _choose(self, call: Call, now: float) -> tuple[Replica, Method]:
        replicas = self._usable(call, now)
        if not replicas:
            raise self._nowhere_to_go(now)
        if len(replicas) > 1:
            replicas = [r for r in replicas if r not in call.tried] or replicas
            replicas = [r for r in replicas if self._has_room(r)] or replicas
        replica = balance.pick(replicas, now, self.random)
        share = replica.latency[self.name].diverted_share(now)
        if share and self.random() < share:
            if quick := [r for r in replicas if not r.latency[self.name].diverted_share(now)]:
                replica = balance.pick(quick, now, self.random)
            elif call.divertible and not call.attempts:
                raise Diverted
        return replica, replica.contract.methods[self.name]  # type: ignore[union-attr]

    def _usable(self, call: Call, now: float) -> list[Replica]:
        usable: list[Replica] = []
        if self.plugin.quarantined:
            return usable
        for replica in self.plugin.pool.ready or self.plugin.pool.last_resort:
            method = self._method_of(replica)
            if method is None or (
                replica.breaker.opened_at is not None
                and replica.breaker.refuses(_TRANSPORT_RULE, now)
            ):
                continue
            # A contract that arrived while the call was waiting has not seen its params yet.
            if method in (call.accepted_by or ()) or intake.accepts(call, method):
                usable.append(replica)
        return usable

    def _nowhere_to_go(self, now: float) -> Failure:
        plugin = self.plugin
        if not plugin.quarantined and any(
            r.breaker.opened_at is not None for r in plugin.pool.replicas.values()
        ):
            return Failure(
                "circuit_open", "The circuit is open: the plugin cannot be reached", retry_after_s=1
            )
        status, reason = plugin.status(now)
        message = (
            f"The plugin is {status.lower()}: {reason}" if reason else "No replica serves this call"
        )
        return Failure("unavailable", message, retry_after_s=1)

    def _method_of(self, replica: Replica) -> Method | None:
        return replica.contract.methods.get(self.name) if replica.contract else None

    def _has_room(self, replica: Replica) -> bool:
        method = self._method_of(replica)
        needs = method.spec.resource_requirements if method else None
        return needs is None or replica.has_room(needs)

    def _token(self, call: Call, method: Method) -> str | None:
        if self.issuer is None:
            return None
        mint = self._minters.get(method)
        if mint is None:
            mint = self._minters[method] = self.issuer.minter(method)
        return mint(call)

    def _untried(self, call: Call) -> list[Replica]:
        return [r for r in self._usable(call, self.clock()) if r not in call.tried]

    def _failed(self, attempt: Attempt, error: Failure | TimeoutError) -> Failure:
        call, replica, now = attempt.call, attempt.replica, self.clock()
        elapsed = now - attempt.started
        # The SDK keeps the same deadline, and its timer may be the first to fire.
        if isinstance(error, TimeoutError) or (
            error.code == rpc.DEADLINE_EXCEEDED and elapsed > attempt.allowed_s - 0.05
        ):
            message = f"The plugin did not answer within {(now - call.started) * 1000:.0f} ms"
            failure = Failure(
                "timeout", message, blame=Blame.PLUGIN, sent=True, maybe_executed=True
            )
            replica.load.record(elapsed, now)
            if not attempt.has_own_timeout:
                call.deadline = min(call.deadline, now)
        else:
            failure = error
            if failure.blame is not Blame.REQUEST:
                replica.load.record_failure(now)
        if failure.kind == "timeout" or failure.blame is Blame.TRANSPORT:
            replica.check_soon()
        else:
            replica.answered_at = now
        failure.blame = blame_for(failure, attempt, self._untried(call), now)
        if failure.kind == "timeout" and failure.blame is not Blame.NOBODY:
            replica.latency[self.name].record(elapsed, now)
        if failure.kind == "contract_violation":
            self._note_violation(call, replica, failure)
        return failure

    def _note_violation(self, call: Call, replica: Replica, failure: Failure) -> None:
        replica.load.record_failure(self.clock())
        replica.describe_soon()
        if self.policy.on_violation == "quarantine":
            self.plugin.quarantined = failure.message
        self.events.emit(ContractViolated(call, self.plugin.name, self.name, failure.message))
