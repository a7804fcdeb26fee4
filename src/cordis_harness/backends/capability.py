"""The `capability` protocol: the input is the body of `POST /execute`, the output its answer."""

from cordis_harness.backends import errors
from cordis_harness.backends.http import HttpClient
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import violation
from cordis_protocol import json_codec
from cordis_protocol.contract import Method


class Wire:
    def __init__(self, http: HttpClient, gets_baggage: bool) -> None:
        self._http = http
        self._gets_baggage = gets_baggage
        self._url = http.url_for("/execute", "context_token=")

    async def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Reply:
        body = json_codec.encode(call.request.params)
        call.input_size = len(body)
        headers = call.trace_headers(self._gets_baggage)
        headers["content-type"] = "application/json"
        url = self._url + (credentials.token or "")
        response = await self._http.open("POST", url, headers, body, credentials, call)
        reply = await self._http.read(response)
        if not 200 <= reply.status < 300:
            raise errors.http_failure(reply)
        promises_text = method.spec.output_format not in (None, "json")
        if promises_text and reply.headers.get("content-type", "").startswith("text/"):
            try:
                return Reply(reply.body.decode(), len(reply.body))
            except UnicodeDecodeError:
                raise violation("its text is not UTF-8") from None
        return Reply(None if reply.status == 204 else reply.json(), len(reply.body))
