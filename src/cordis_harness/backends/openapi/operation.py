"""One operation, ready to turn a call's params into an HTTP request."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from cordis_harness.backends.existing import require_short
from cordis_harness.backends.openapi.bodies import Body
from cordis_harness.backends.openapi.forms import form_pairs
from cordis_harness.backends.openapi.parameters import Pairs, Parameter, query_string, refused
from cordis_harness.backends.openapi.paths import PathTemplate
from cordis_harness.backends.openapi.responses import Responses
from cordis_protocol import json_codec

METHOD_OVERRIDE = "_method"  # with which Rails, Laravel and others run a POST as another verb
_EXPECT_A_LENGTH = ("POST", "PUT", "PATCH", "QUERY")
_FITS_A_COOKIE = re.compile(r"[ -:<-~]*").fullmatch


@dataclass(frozen=True, slots=True)
class WholeQuery:
    """A parameter that is the whole query string. It is a form if it has `encodings`."""

    parameter: Parameter
    encodings: dict[str, Any] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    verb: str
    base_url: str
    fixed_query: str  # the endpoint's own, and the path's
    path: PathTemplate
    query: list[Parameter]
    whole_query: WholeQuery | None
    headers: list[Parameter]
    cookies: list[Parameter]
    spoken_for: frozenset[str]  # query and cookie names that an object's keys may not take
    body: Body | None
    body_argument: str | None  # None if the body's fields stand among the params
    allows_override: bool  # whether the body may have a METHOD_OVERRIDE field
    arguments: frozenset[str]  # those that are parameters
    responses: Responses
    needs_gateways_key: bool | None  # whether a 401 is about that; None if only where one is sent

    def request(self, params: dict[str, Any]) -> tuple[str, dict[str, str], bytes | None]:
        """The URL, headers and body. Raises Failure for a value that cannot be sent safely."""
        url = self.base_url + self.path.fill(params)
        if self.query or self.fixed_query or self.whole_query:
            given = query_string(self._pairs(self.query, params))
            if query := "&".join(filter(None, (self.fixed_query, given, self._whole(params)))):
                url += "?" + query
        headers = {"accept": self.responses.accept}
        for parameter in self.headers:
            if (value := params.get(parameter.argument)) is not None:
                headers[parameter.name.lower()] = parameter.in_header(value)
        if self.cookies and (pairs := self._pairs(self.cookies, params)):
            headers["cookie"] = query_string(pairs, "; ")
        require_short(url, headers)
        data = None
        if self.body and self.body_argument is None:
            fields = params
            if self.arguments:
                fields = {k: v for k, v in params.items() if k not in self.arguments}
            if fields or self.body.is_required:
                headers["content-type"], data = self._write(self.body, fields)
        elif self.body and self.body_argument in params:
            headers["content-type"], data = self._write(self.body, params[self.body_argument])
        if not data and self.verb in _EXPECT_A_LENGTH:
            headers["content-length"] = "0"
        return url, headers, data

    def size_of(self, params: dict[str, Any], json_body: bytes) -> int:
        """The params' bytes as JSON, without encoding the body's share of them again."""
        if self.body_argument:
            return len(json_codec.encode(params | {self.body_argument: 0})) - 1 + len(json_body)
        if self.arguments.isdisjoint(params):
            return len(json_body)
        rest = {name: params[name] for name in self.arguments if name in params}
        comma = len(rest) < len(params)
        return len(json_codec.encode(rest)) + len(json_body) - len("{}") + comma

    def _write(self, body: Body, value: Any) -> tuple[str, bytes]:
        if not self.allows_override and isinstance(value, dict) and METHOD_OVERRIDE in value:
            message = f"the field {METHOD_OVERRIDE!r} would make this another operation"
            raise refused(self.body_argument or METHOD_OVERRIDE, message, "call that one")
        return body.write(value)

    def _pairs(self, parameters: list[Parameter], params: dict[str, Any]) -> Pairs:
        pairs: Pairs = []
        for parameter in parameters:
            value = params.get(parameter.argument)
            if value is None:
                continue
            own = parameter.pairs(value)
            if isinstance(value, dict):
                self._require_free(parameter.argument, own, parameter.name)
            if parameter.style == "cookie" and not all(_FITS_A_COOKIE(k + v) for k, v in own):
                advice = "use printable ASCII other than ;"
                raise refused(parameter.argument, "a cookie cannot carry this text", advice)
            pairs += own
        return pairs

    def _whole(self, params: dict[str, Any]) -> str:
        whole = self.whole_query
        if whole is None or (value := params.get(whole.parameter.argument)) is None:
            return ""
        if whole.encodings is None:
            return whole.parameter.joined(value)
        pairs = form_pairs(value, whole.encodings)
        self._require_free(whole.parameter.argument, pairs)
        return query_string(pairs)

    def _require_free(self, argument: str, pairs: Pairs, own_name: str = "") -> None:
        names = {unquote(name).lower() for name, _ in pairs} - {own_name.lower()}
        if taken := names & self.spoken_for:
            message = f"the key {min(taken)!r} is not this parameter's to set"
            raise refused(argument, message, "leave it out")
