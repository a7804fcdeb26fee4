"""A document's operations as methods."""

import itertools
import re
from urllib.parse import parse_qsl, quote

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.offer import Offer, OfferBuilder, UnusableError
from cordis_harness.backends.openapi.arguments import Arguments
from cordis_harness.backends.openapi.bodies import body_of
from cordis_harness.backends.openapi.document import PLACEHOLDER, Document, Json, server_urls
from cordis_harness.backends.openapi.operation import METHOD_OVERRIDE, Operation
from cordis_harness.backends.openapi.parameters import Encode
from cordis_harness.backends.openapi.paths import PathTable, PathTemplate, split_target
from cordis_harness.backends.openapi.responses import Responses
from cordis_harness.backends.openapi.schemas import Schemas
from cordis_harness.backends.openapi.servers import Servers
from cordis_harness.backends.openapi.slashes import bare, slashed_parameters
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import HEADER_NAME
from cordis_protocol.contract import MethodSpec
from cordis_protocol.names import shorten

# PUT and DELETE are left to the operator: a fallback could answer for a write that failed.
_READS = ("GET", "HEAD", "OPTIONS", "QUERY")
_OVERWRITES = {"readOnlyHint": False, "destructiveHint": True}
# A POST may add or destroy, so it makes no promise.
_ANNOTATIONS = {
    **dict.fromkeys(_READS, {"readOnlyHint": True, "destructiveHint": False}),  # noqa: RUF024
    **dict.fromkeys(("PUT", "PATCH", "DELETE"), _OVERWRITES),
}
_A_CREDENTIAL = re.compile(r"passw|secret|^(\w*(access|refresh|auth|api)[_-]?)?token$|^otp$", re.I)
_MAX_NAME = 190  # with room for a number
_MAX_TITLE = 120


class Methods:
    def __init__(self, source: PluginSource, document: Document, servers: Servers) -> None:
        self._config = source.config
        self._document, self._servers = document, servers
        own = self._config.credentials
        fixed = [*self._config.headers, *([own.header] if own and own.header else [])]
        self._fixed_headers = {name.lower().replace("_", "-") for name in fixed}
        self._inputs, self._outputs = Schemas(document, "readOnly"), Schemas(document, "writeOnly")
        self._builder: OfferBuilder[Operation] = OfferBuilder(source)
        self._table = PathTable()

    def offer(self) -> Offer[Operation]:
        operations = list(self._document.operations(self._builder.leave_out))
        for (verb, key, described), name in zip(operations, method_names(operations), strict=True):
            path = split_target(key)[0]
            parameters = list(map(self._document.resolve_or_keep, described["parameters"]))
            slashed = slashed_parameters(
                self._document, path, parameters, self._config.multi_segment_params
            )
            self._table.add(verb, path, slashed)
            tags = [f"tag:{tag}" for tag in items_of(described.get("tags"))]
            labels = dict.fromkeys((name, f"{verb} {key}", f"{verb} {path}", *tags))
            if self._builder.wants(*labels, former_name=_own_name(verb, key, described)):
                try:
                    self._builder.add(*self._method(name, verb, key, described, slashed))
                except UnusableError as reason:
                    self._builder.leave_out(f"{name} ({verb} {key})", reason)
        info = members(self._document.root, "info")
        return self._builder.build(info.get("title"), info.get("version"))

    def _method(
        self, name: str, verb: str, key: str, described: Json, slashed: dict[str, Encode]
    ) -> tuple[MethodSpec, Operation]:
        if verb.upper() in ("TRACE", "CONNECT") or not HEADER_NAME.fullmatch(verb):
            raise UnusableError("this HTTP method is never sent: TRACE would show `headers`")
        described = self._document.normalised(described)
        own_servers = server_urls(described)
        base_url = self._servers.base_url(own_servers)
        path, query = split_target(key)
        literal = [pair for pair in query.split("&") if pair and not PLACEHOLDER.search(pair)]
        fixed_query = "&".join(
            filter(None, (self._servers.fixed_query, quote("&".join(literal), "%&=:/,@+")))
        )
        fixed_names = {n.lower() for n, _ in parse_qsl(fixed_query, keep_blank_values=True)}
        arguments = Arguments(self._document, {"query": fixed_names, "header": self._fixed_headers})
        arguments.add_parameters(described["parameters"], path, query, slashed)
        placed, parameter_names = arguments.placed, frozenset(arguments.schema["properties"])
        in_path = {bare(parameter.name): parameter for parameter in placed["path"]}
        body = body_of(self._document, described.get("requestBody"))
        body_argument = (
            arguments.add_body(body, self._inputs.required(body.schema)) if body else None
        )
        named = {parameter.name.lower() for parameter in placed["query"] + placed["cookie"]}
        responses = Responses(
            self._document,
            verb,
            members(described, "responses"),
            is_conditional=any(p.name.lower().startswith("if-") for p in placed["header"]),
        )
        fields = [*arguments.schema["properties"], *members(body and body.schema, "properties")]
        operation = Operation(
            verb=verb,
            base_url=base_url,
            fixed_query=fixed_query,
            path=PathTemplate(
                verb,
                path,
                {name: in_path[bare(name)] for name in PLACEHOLDER.findall(path)},
                self._table,
                slashed=slashed,
                allows_slashes=self._config.allow_encoded_slashes,
            ),
            query=placed["query"],
            whole_query=arguments.whole_query,
            headers=placed["header"],
            cookies=placed["cookie"],
            spoken_for=frozenset(named | fixed_names | {METHOD_OVERRIDE}),
            body=body,
            body_argument=body_argument,
            allows_override=verb != "POST"
            or METHOD_OVERRIDE in self._inputs.declared_in(body and body.schema),
            arguments=parameter_names,
            responses=responses,
            needs_gateways_key=self._needs_gateways_key(described, fields),
        )
        summary, details = (text_of(described.get(k)).strip() for k in ("summary", "description"))
        spec = MethodSpec(
            name=name,
            title=shorten(summary.partition("\n")[0], _MAX_TITLE) or None,
            description="\n\n".join(filter(None, dict.fromkeys((summary, details))))
            or f"{verb} {key}",
            input_schema=self._inputs.input(arguments.schema),
            output_schema=self._outputs.output(responses.schemas),
            idempotent=verb in _READS,
            annotations=_ANNOTATIONS.get(verb, {"readOnlyHint": False}),
        )
        if host := self._servers.other_host(own_servers):
            self._builder.note(name, f"its own server, {host}; it calls the endpoint")
        return spec, operation

    def _needs_gateways_key(self, described: Json, fields: list[str]) -> bool | None:
        """None if the document does not say. A sign-in's 401 is about what the caller gave."""
        required = described.get("security", self._document.root.get("security"))
        if required == [] or any(map(_A_CREDENTIAL.search, fields)):
            return False
        return True if required else None


def _own_name(verb: str, key: str, described: Json) -> str:
    given = re.sub(r"[\s\x00-\x1f\x7f]+", "_", text_of(described.get("operationId")).strip())
    return given or _name_from_path(verb, key)


def _name_from_path(verb: str, key: str) -> str:
    return "_".join([verb.lower(), *re.findall(r"\w+", key)])


def method_names(operations: list[tuple[str, str, Json]]) -> list[str]:
    """Of those that share a name, the first keeps it, and the others are named after their paths.

    But FastAPI gives a route's GET and POST one id, such as `items_post`: that is the POST's.
    """
    own = [(verb, key, _own_name(verb, key, described)) for verb, key, described in operations]
    reserved, names = {name for *_, name in own}, dict[str, None]()
    verbs = {name: verb for verb, _, name in own if name.endswith(f"_{verb.lower()}")}
    for verb, key, name in own:
        if name in names or verbs.get(name, verb) != verb or len(name) > 200:
            stem = _name_from_path(verb, key)[:_MAX_NAME]
            numbered = (f"{stem}_{number}" for number in itertools.count(2))
            choices = itertools.chain([stem], numbered)
            name = next(n for n in choices if n not in reserved and n not in names)
        names[name] = None
    return list(names)
