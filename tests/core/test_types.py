from decimal import Decimal

import msgspec
import pytest

from cordis_harness.core.call import CallRequest, Name, PipelineNode
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.events import CatalogChanged, Events
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import Caller
from cordis_protocol import json_codec


def test_a_request_is_frozen_and_survives_being_stored():
    context = {"user_id": "u1"}
    request = CallRequest(
        Name("method", "shop", "pay"),
        {"amount": Decimal("99999999999999.99"), "id": 2**70},
        Caller("sso:ann", claims={"tenant": "t1"}).principal(context),
        context,
        ("http", "checkout"),
        node=PipelineNode(pipeline_id="checkout", id="pay", context_fields=("locale",)),
        timeout_ms=500,
    )
    assert msgspec.convert(json_codec.decode(json_codec.encode(request)), CallRequest) == request
    assert (request.principal.user, request.principal.claims) == ("u1", {"tenant": "t1"})
    with pytest.raises(AttributeError):
        request.params = {}


def test_a_failure_is_frozen_and_its_flags_follow_from_its_delivery():
    failure = Failure("timeout", "late", path="/a")
    with pytest.raises(AttributeError):
        failure.message = "other"
    with pytest.raises(TypeError):
        failure.data["path"] = "/b"
    copies = [failure.replace({"node": "n"}, delivery=delivery) for delivery in Delivery]
    assert [(copy.sent, "maybe_executed" in copy.as_error()["data"]) for copy in copies] == [
        (False, False),
        (True, False),
        (True, True),
    ]
    assert (failure.data, copies[0].data) == ({"path": "/a"}, {"path": "/a", "node": "n"})


def test_credentials_are_redacted_from_a_failure_before_it_is_cut_short():
    redactor = Credentials(secrets=("hunter2-hunter2",)).with_token("a.signed.token").redactor
    failure = Failure("plugin_error", "x" * 1990 + "hunter2-hunter2", details=["a.signed.token"])
    redacted = failure.redacted(redactor)
    assert "hunt" not in redacted.message
    assert redacted.data == {"details": ["[redacted]"]}


def test_a_listener_that_raises_is_logged_and_harms_no_other(caplog):
    events, heard = Events(), []
    events.subscribe(CatalogChanged, lambda _: 1 / 0)
    events.subscribe(CatalogChanged, heard.append)
    events.emit(CatalogChanged())
    assert heard == [CatalogChanged()]
    assert "ZeroDivisionError" in caplog.text
