"""What a gateway asks of a plugin before it sends any call, and why that goes wrong."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import urlencode, urlsplit

import psutil

from cordis_harness.cli.tester.checks import Check, Failed, Skipped, Warned
from cordis_harness.cli.tester.manifest import check_same_contract
from cordis_harness.cli.tester.subject import Subject
from cordis_harness.core.failure import Failure
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_runtime.http import is_loopback

Listing = Callable[[], list[dict[str, Any]]]  # a gateway's /api/v1/capabilities

_NOT_SERVED = (404, 405, 501)
_HEALTH_SAMPLES = 6
_WILD_SWING = 50  # points of CPU


def registration_checks(
    subject: Subject, declared: Contract | None, listing: Listing | None
) -> Iterator[Check]:
    yield Check("the plugin can be reached", partial(_reach, subject), vital=True)
    yield Check("/describe gives a valid contract", partial(_describe, subject, declared), True)
    if declared:
        same = partial(check_same_contract, declared, subject.contract)
        yield Check("/describe agrees with plugin.yaml", same)
    yield Check("/health says UP", partial(_healthy, subject))
    yield Check("/health is steady", partial(_steady, subject))
    yield Check("/handle_error gives a user_message", partial(_explains, subject))
    if listing:
        yield Check("the gateway lists the plugin", partial(_listed, subject.contract, listing))


def _reach(subject: Subject) -> None:
    try:
        subject.wait(subject.backend.health())
    except Failure as failure:
        raise Failed(f"{failure.message}. {_why_unreachable(subject.url, failure)}") from None


def _why_unreachable(url: str, failure: Failure) -> str:
    parts = urlsplit(url)
    if "certificate" in failure.message:
        return "Name its authority with --ca-cert"
    if failure.sent or failure.kind == "timeout":
        return "Check that this port is the plugin's, and whether it wants http or https"
    fix = "Start it with CORDIS_HOST=0.0.0.0 and a key"
    with contextlib.suppress(psutil.Error):
        for connection in psutil.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr:
                host, port = connection.laddr
                if port == parts.port and is_loopback(host):
                    return f"On this machine, port {port} is open on {host} only. {fix}"
    return f"If it is running, it may listen on 127.0.0.1 only, as in a container. {fix}"


def _describe(subject: Subject, declared: Contract | None) -> str:
    from_file = declared and subject.request("GET", "/describe").status in _NOT_SERVED
    if from_file:
        subject.connect(declared)
    try:
        subject.contract = subject.wait(subject.backend.describe())
    except ConfigError as error:
        raise Failed(f"A gateway would mark it REJECTED: {error}") from None
    if from_file:
        raise Warned("It is not served, so the gateway's entry needs `contract: plugin.yaml`")
    return f"{subject.contract.name}, on the {subject.backend.protocol} protocol"


def _healthy(subject: Subject) -> None:
    if problem := subject.wait(subject.backend.health()).problem:
        where = "; serve it at exactly this path, with no prefix" if "404" in problem else ""
        raise Failed(f"A gateway would mark it UNHEALTHY: {problem}{where}")


def _steady(subject: Subject) -> None:
    samples = []
    for _ in range(_HEALTH_SAMPLES):
        samples.append(subject.wait(subject.backend.health()))
        time.sleep(0.02)
    if len({bool(sample.problem) for sample in samples}) > 1:
        raise Failed("It changes between healthy and not from one request to the next")
    usage = [sample.metrics.get("cpu_usage_percent") for sample in samples]
    numbers = [value for value in usage if isinstance(value, int | float)]
    if sum(abs(a - b) > _WILD_SWING for a, b in itertools.pairwise(numbers)) > 2:
        raise Warned(
            f"cpu_usage_percent swings between {min(numbers)} and {max(numbers)}; "
            "report averages over a second or more, since replicas are chosen by these metrics"
        )


def _explains(subject: Subject) -> None:
    signed = subject.token(next(iter(subject.contract.methods.values())))
    query = urlencode({"error_code": "TIMEOUT", "context_token": signed})
    reply = subject.request("POST", "/handle_error", query)
    if reply.status in _NOT_SERVED:
        raise Skipped("It is not served, so errors will carry no user_message")
    if reply.status == 401 and subject.options.url:
        raise Skipped("It does not accept the tester's token")
    message = reply.json_object().get("user_message")
    if reply.status != 200 or not (isinstance(message, str) and message):
        raise Failed(
            f"For the code TIMEOUT it answered HTTP {reply.status}, with no `user_message`"
        )


def _listed(contract: Contract, listing: Listing) -> str:
    entries = listing()
    for entry in entries:
        if entry["name"] == contract.name or contract.methods.keys() <= set(entry["methods"]):
            if entry["status"] not in ("READY", "DEGRADED"):
                raise Failed(f"It has {entry['name']} as {entry['status']}: {entry['reason']}")
            return f"as {entry['name']}"
    down = "".join(f"\n{e['name']} is {e['status']}: {e['reason']}" for e in entries if e["reason"])
    raise Failed(
        "It serves no such plugin, so calls end in not_found. Add it under `plugins:`, or check "
        f"that `discovery.type` and `discovery.endpoints` name the service it registers with{down}"
    )
