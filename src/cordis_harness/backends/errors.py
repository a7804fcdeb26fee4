"""The one mapping from a backend's error, in JSON-RPC or HTTP, to a Failure.

The words are the plugin's own and whole. Whoever passes them on redacts them first.
"""

import contextlib
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from cordis_harness.backends.http import HttpReply
from cordis_harness.backends.loose import members, text_of
from cordis_harness.core.failure import Blame, Delivery, Failure, violation
from cordis_harness.core.redactor import Redactor
from cordis_protocol import json_codec, rpc

KEY_REFUSED = (
    "The service refuses the gateway's credentials (HTTP 401); check the plugin's `headers`"
)
MAX_ERROR_BODY = 64 * 1024
_MAX_RETRY_AFTER_S = 3600


def plugin_error(message: str, *, refused: bool, **fields: Any) -> Failure:
    """The plugin said no, or else failed at a point that only it knows."""
    if refused:
        fields = {"blame": Blame.REQUEST, "delivery": Delivery.DECLINED, **fields}
    return Failure("plugin_error", message, **{"delivery": Delivery.UNKNOWN, **fields})


def rpc_failure(error: Any, *, refused: bool | None = None, **fields: Any) -> Failure:
    """From the `error` member of a JSON-RPC answer. Unless told, its code says whose fault."""
    code, message = members(error).get("code"), members(error).get("message")
    if type(code) is not int or not isinstance(message, str):
        return violation("its error has no integer `code` and string `message`")
    refused = not rpc.is_failure(code) if refused is None else refused
    return plugin_error(message, refused=refused, code=code, details=error.get("data"), **fields)


def native_rpc_failure(error: Any) -> Failure:
    """As `rpc_failure`, with the codes and fields that Cordis's own protocol adds."""
    error, data = members(error), members(error, "data")
    failure = rpc_failure(error, **_for_the_user(error, data))
    if failure.kind == "plugin_error" and failure.code == rpc.OUTPUT_VIOLATION:
        return violation(failure.message, text_of(data.get("path")) or None)
    path, suggestion = data.get("path"), text_of(data.get("suggestion"))
    if failure.code == rpc.INVALID_PARAMS and isinstance(path, str) and suggestion:
        advice = {"path": path, "suggestion": suggestion}
        return failure.replace(advice, kind="invalid_params", status=400)
    return (
        failure.replace(delivery=Delivery.NOT_RUN) if failure.code == rpc.TOKEN_REFUSED else failure
    )


def http_failure(reply: HttpReply, otherwise: str = "") -> Failure:
    """From any status but 2xx. `otherwise` is quoted if no message is found in the body."""
    status, body = reply.status, reply.json_object()
    wait_s = _retry_after_s(reply.headers.get("retry-after", ""))
    if status == 429 or (status == 403 and wait_s is not None):
        return Failure("rate_limited", "The plugin asks for fewer calls", retry_after_s=wait_s)
    if status < 400:
        return violation(f"it answered HTTP {status}, and redirects are never followed")
    detail = body.get("detail", body.get("error"))
    nested, refused = members(detail), status < 500 and status not in (407, 408)
    said = text_of(detail) or text_of(nested.get("message")) or text_of(body.get("message"))
    plain = ": ".join(filter(None, (f"The plugin answered HTTP {status}", otherwise)))
    codes = [code for code in (body.get("code"), nested.get("code")) if type(code) is int]
    return plugin_error(
        said or _validation_summary(detail) or plain,
        refused=refused,
        code=codes[0] if codes else rpc.INVALID_PARAMS if refused else rpc.SERVER_ERROR,
        http_status=status,
        retry_after_s=wait_s,
        **_for_the_user(body, nested),
    )


def service_failure(reply: HttpReply, redactor: Redactor, *, is_our_key: bool = True) -> Failure:
    """As `http_failure`, for a service that was not written for Cordis.

    Its errors have any shape, and a model needs all the words to fix its call, so the body goes
    in `details`. `is_our_key` says that a 401 is about the gateway's credentials.
    """
    text = reply.body[: 2 * MAX_ERROR_BODY].decode(errors="replace")
    details: Any = None
    if len(reply.body) <= MAX_ERROR_BODY:
        with contextlib.suppress(json_codec.JsonError):
            details = json_codec.decode(reply.body, repair=True)
    text = redactor.text(text).strip()  # before it is cut, which could split a secret
    if text and not isinstance(details, dict | list):
        details = {"text": text[:MAX_ERROR_BODY]}
        details |= {"truncated": True} if len(reply.body) > MAX_ERROR_BODY else {}
    is_plain = reply.status < 500 and reply.headers.get("content-type", "").startswith("text/plain")
    failure = http_failure(reply, text if is_plain else "")
    if reply.status == 401 and is_our_key:
        failure = Failure("unavailable", KEY_REFUSED, blame=Blame.PLUGIN, http_status=401)
    if reply.status < 400:  # the body only says "Redirecting"
        return failure
    return failure.replace({"details": details or None})


def _retry_after_s(header: str) -> float | None:
    """From a number of seconds, or a date."""
    with contextlib.suppress(ValueError, OverflowError):
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else int(header)
        return min(max(seconds, 0), _MAX_RETRY_AFTER_S)
    return None


def _for_the_user(*holders: dict[str, Any]) -> dict[str, Any]:
    codes = (str(h["error_code"]) for h in holders if type(h.get("error_code")) in (str, int))
    messages = filter(None, (text_of(holder.get("user_message")) for holder in holders))
    return {"error_code": next(codes, None), "user_message": next(messages, None)}


def _validation_summary(detail: Any) -> str:
    """FastAPI's list of refused fields, without the values that it echoes."""
    items = detail[:5] if isinstance(detail, list) else []
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}"
        for item in items
        if isinstance(item, dict) and isinstance(item.get("loc"), list) and "msg" in item
    )
