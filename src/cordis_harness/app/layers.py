"""The order of the layers around every target. It is written here, and only here."""

import dataclasses
import functools

from cordis_harness.audit.recorder import AuditRecorder
from cordis_harness.auth.callers import rate_limit_layer
from cordis_harness.auth.rules import RuleLayer
from cordis_harness.catalog import curation
from cordis_harness.catalog.autoscale import Autoscaler
from cordis_harness.catalog.layers import PluginLayers, for_plugins
from cordis_harness.core.target import Layer, Target
from cordis_harness.credentials import layer as credentials
from cordis_harness.policies import intake
from cordis_harness.runs import approval, journal
from cordis_harness.telemetry.recorder import Recorder


def layers(
    telemetry: Recorder, audit: AuditRecorder | None, autoscaler: Autoscaler, plugin: PluginLayers
) -> list[Layer]:
    """Outermost first. Within the last is a method's attempt, or a pipeline's run."""
    return [
        telemetry.layer,  # outermost: it also sees a call that the audit log refuses
        *([audit.layer] if audit else []),  # outside the policies: it records their refusals too
        rate_limit_layer,  # the caller's own, before any work is spent on the call
        for_plugins(autoscaler.layer),  # times calls as their callers see them
        for_plugins(plugin.user_message),  # outside intake: a node's bad input is explained too
        curation.layer,  # outside intake: `fixed` params are checked like any other
        functools.partial(intake.layer, clock=plugin.clock),  # deadline, context and input
        RuleLayer(),  # reads the checked input; no fallback can answer for what it refuses
        approval.layer,  # after those refusals, so that only a good call is stored or shown
        for_plugins(credentials.of_users),  # no fallback answers a user who is not connected
        for_plugins(plugin.fallback),  # outside the breaker: it answers while the circuit is open
        for_plugins(plugin.breaker),  # outside retries: it counts calls, not attempts
        for_plugins(plugin.shares),  # outside the queue, whose calls hold memory too
        for_plugins(plugin.limits),  # outside retries: a call keeps its slot between attempts
        for_plugins(journal.intent_layer),  # inside the queue: a write that waits there is unsent
        *([for_plugins(audit.intent_layer)] if audit else []),  # after every refusal
        for_plugins(credentials.of_gateway),  # inside the fallback: its issuer may be down
        for_plugins(plugin.retries),  # outside the attempt, so that a second can go elsewhere
    ]


def stacked(target: Target, layers: list[Layer]) -> Target:
    service = target.service
    for layer in reversed(layers):
        service = layer(target, service)
    return dataclasses.replace(target, service=service)
