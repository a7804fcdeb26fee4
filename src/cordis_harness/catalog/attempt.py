"""One attempt at a call: send it to a replica under a timer, and check the answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from cordis_harness.catalog.chooser import ReplicaChooser
from cordis_harness.catalog.replica import TRANSPORT_RULE, Replica
from cordis_harness.config.policy import Policy
from cordis_harness.core import content
from cordis_harness.core.call import Call, Clock, Reply
from cordis_harness.core.cohorts import regroup
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.events import ContractViolated, Events
from cordis_harness.core.failure import Blame, Delivery, Failure, violation
from cordis_harness.policies import slow_checks
from cordis_harness.policies.blame import AttemptFacts, blame_for
from cordis_harness.policies.claims import Mint
from cordis_harness.policies.latency import SENSITIVITY
from cordis_protocol import large_json, rpc
from cordis_protocol.contract import Method
from cordis_protocol.patterns import TooSlowError
from cordis_runtime import memory
from cordis_runtime.timers import Timers


@dataclass
class Attempts:
    """The innermost service of a method's stack. `minter` is None if no token is sent."""

    chooser: ReplicaChooser
    policy: Policy
    minter: Callable[[Method], Mint] | None
    events: Events
    timers: Timers
    clock: Clock

    def __post_init__(self) -> None:
        self._timeout_s = (self.policy.attempt_timeout_ms or math.inf) / 1000
        self._usual_s = (self.policy.timeout_ms or 0) / 1000
        breaker = self.policy.circuit_breaker
        self._sensitivity = (breaker and breaker.sensitivity) or SENSITIVITY

    async def make(self, call: Call) -> Reply:
        if call.in_cohort:
            await regroup()
        started = self.clock()
        allowed_s = call.deadline - started
        if allowed_s > self._timeout_s:
            allowed_s = self._timeout_s
        elif allowed_s <= 0:
            raise Failure("timeout", "The deadline passed before the call could be sent")
        replica, method = self.chooser.choose(call, started)
        credentials = self.credentials(call, replica, method)
        call.attempts += 1
        call.tried += (replica,)
        breaker, load = replica.breaker, replica.load
        is_probe = breaker.opened_at is not None and breaker.admit()
        transport_failed = None
        load.in_flight += 1
        # A caller who leaves early does not shorten the time that the plugin may work.
        due = started + self._usual_s if call.shortened else call.deadline
        if due > replica.busy_until:
            replica.busy_until = due
        try:
            with self.timers.after(allowed_s):
                reply = await replica.backend.call(method, call, credentials, allowed_s)
            transport_failed = False
        except Failure as failure:
            if call.kept_apart and failure.sent and failure.blame is Blame.TRANSPORT:
                failure = failure.replace(blame=Blame.NOBODY)  # its caller's resets may be why
            transport_failed = failure.blame is Blame.TRANSPORT
            redacted = failure.redacted(credentials.redactor)
            raise self._failed(call, replica, redacted, started, allowed_s) from None
        except TimeoutError:
            raise self._failed(call, replica, None, started, allowed_s) from None
        finally:
            load.in_flight -= 1
            if transport_failed or is_probe or breaker.streak:
                breaker.record(TRANSPORT_RULE, self.clock(), transport_failed, is_probe)
        replica.record_success(method.name, started, self.clock(), self._sensitivity)
        try:
            problem = method.output_problem(reply.value, True)
        except TooSlowError:
            value = reply.value
            problem = await slow_checks.run(
                call, lambda: method.output_problem(value), self.clock()
            )
        if problem and method.imported and self.policy.on_violation == "warn":
            drift = credentials.redactor.message(f"The answer differs from its schema: {problem}")
            self.events.emit(ContractViolated(call, self.chooser.plugin.name, method.name, drift))
            reply = reply.replace(drift=drift)
        elif problem:
            broken = violation(str(problem), problem.path).redacted(credentials.redactor)
            replica.load.record_failure(self.clock())
            self._report_violation(call, replica, broken)
            if self.policy.on_violation != "warn":
                raise broken
            reply = reply.replace(violation=broken.message)
        elif reply.content and self.policy.on_violation != "warn" and method.output.source:
            reply = reply.replace(content=content.only_checked(reply.content, reply.value))
        if reply.size >= large_json.LARGE:
            await large_json.let_others_run()
        return reply

    def credentials(self, call: Call, replica: Replica, method: Method) -> Credentials:
        # The replica's own, as a reload may have changed the endpoint while the call waited.
        own = replica.backend.credentials
        return (
            own.with_token(self.minter(method)(call.request, replica.signer))
            if self.minter
            else own
        )

    def _failed(
        self, call: Call, replica: Replica, error: Failure | None, started: float, allowed_s: float
    ) -> Failure:
        """`error` is None if the attempt's time ran out."""
        now = self.clock()
        elapsed_s, ends_at_deadline = now - started, allowed_s < self._timeout_s
        # The SDK keeps the same deadline, and its timer may be the first to fire.
        if error is None or (error.code == rpc.DEADLINE_EXCEEDED and elapsed_s > allowed_s - 0.05):
            message = f"The plugin did not answer within {(now - call.started) * 1000:.0f} ms"
            error = Failure("timeout", message, blame=Blame.PLUGIN, delivery=Delivery.UNKNOWN)
            if ends_at_deadline:
                call.deadline = min(call.deadline, now)
        replica.record_failure(error, started, now)
        others = self.chooser.untried(call, now)
        facts = AttemptFacts(
            elapsed_s=elapsed_s,
            allowed_s=allowed_s,
            shortened=(call.shortened and ends_at_deadline) or memory.current().root.has_waited,
            input_size=call.input_size or call.body_size,
            has_other_replica=bool(others),
            replica_is_stuck=replica.is_stuck(others, started, now),
        )
        blame = blame_for(error, facts)
        if error.kind == "timeout" and blame is not Blame.NOBODY:
            replica.latency[self.chooser.name].record(elapsed_s, now, self._sensitivity)
        if error.kind == "contract_violation":
            self._report_violation(call, replica, error)
        if blame is Blame.REQUEST and error.maybe_executed and self.policy.idempotent:
            return error.replace(delivery=Delivery.DECLINED)  # only a write leaves a doubt
        return error.replace(blame=blame)

    def _report_violation(self, call: Call, replica: Replica, failure: Failure) -> None:
        plugin = self.chooser.plugin
        replica.describe_soon()
        if self.policy.on_violation == "quarantine":
            plugin.quarantined = failure.message
        self.events.emit(ContractViolated(call, plugin.name, self.chooser.name, failure.message))
