"""The one contract model, whatever its source."""

import functools
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from cordis_protocol import json_codec, rpc
from cordis_protocol.findings import ConfigError, Finding, Place, dotted, raise_faults, readable
from cordis_protocol.imported import ImportedSchema
from cordis_protocol.pacing import paced
from cordis_protocol.schema import Problem, Schema, SchemaError

Milliseconds = Annotated[int, Meta(gt=0, le=86_400_000)]
RetryCount = Annotated[int, Meta(ge=0, le=100)]
Amount = Annotated[float, Meta(ge=0)]
FieldName = Annotated[str, Meta(pattern=r"^[^,，]+$")]  # a comma is a list without its brackets
Locate = Callable[[Place, str], Finding]

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31536000}
_HTML_DOCUMENT = re.compile(r"\s*<(!doctype\s+html|html[\s>])", re.IGNORECASE)
_METHOD_NAME = re.compile(r"[^\s\x00-\x1f\x7f]{1,200}")
_META_PARAM = re.compile("|".join(rpc.META_PARAMS).encode())
KEY_FIELD = re.compile(r"\{([^{}]+)\}")


class Settings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Base of every typed, frozen value that is read from a file."""


def duration_seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(ms|[smhdwy])", text.strip())
    if found:
        return float(found[1]) * _UNIT_SECONDS[found[2]]
    if text in ("0", "none"):
        return 0
    raise ValueError(f"{text!r} is not a duration; write it like 90s, 15m, 72h or 30d")


class BreakerSettings(Settings, frozen=True, kw_only=True):
    key: str | None = None
    """One breaker for each value, as in `weather.{city}`. Default: one for the method."""
    failure_threshold: Annotated[float, Meta(gt=0)] | None = None
    """1 or more: failures in a row. Below 1: their share, from 20 calls up. Default 5."""
    timeout_ms: Milliseconds | None = None
    """How long it stays open before one probe goes through. Default 10000."""
    window_size_seconds: Annotated[float, Meta(gt=0)] | None = None
    """The time over which a share is counted. Default 60."""
    sensitivity: Annotated[float, Meta(ge=0.1, le=10)] | None = None
    """How steeply calls are diverted from a replica whose P95 rises. Default 0.2."""

    def __post_init__(self) -> None:
        if self.key and re.search("[{}]", KEY_FIELD.sub("", self.key)):
            raise ValueError("`key` has an unmatched brace; write it like weather.{city}")


class Resources(Settings, frozen=True, kw_only=True):
    cpu_cores: Amount | None = None
    """Cores that it needs."""
    mem_mb: Amount | None = None
    """Memory that it needs, in megabytes."""
    gpus: Annotated[int, Meta(ge=0)] | None = None
    """GPUs that it needs."""
    network_bandwidth_kbps: Amount | None = None
    """Bandwidth that it needs. For information only."""


class Retention(Settings, frozen=True, kw_only=True):
    duration: str
    """How long data is kept, such as `72h`; `0` for not at all."""
    encryption: str | None = None
    """How it is encrypted, such as `AES-256-GCM`."""


class Example(Settings, frozen=True, kw_only=True):
    input: dict[str, Any]
    output: Any = None
    description: str = ""


class MethodSpec(Settings, frozen=True, kw_only=True, gc=False):  # it is in no cycle
    name: str
    """The method's name; with `methods`, the plugin's."""
    version: str | None = None
    """Any text."""
    description: str = ""
    """What it does. Models read this."""
    title: str | None = None
    """A name for people, which MCP clients show."""
    annotations: dict[str, Any] = {}
    """MCP's hints, such as `destructiveHint: false`. Default: what `idempotent` implies."""
    icons: tuple[dict[str, Any], ...] = ()
    """MCP's icons, each with a `src`."""
    meta: dict[str, Any] = {}
    """What MCP clients get as the tool's `_meta`."""
    input_schema: Any = None
    """A JSON Schema of the params, which are an object. Required for a method."""
    output_schema: Any = None
    """A JSON Schema of the result; `{}` accepts any. Required for a method."""
    idempotent: bool | None = None
    """Whether running a call twice does no harm. Default false."""
    context_token_fields: tuple[FieldName, ...] = ()
    """Fields of the caller's `context` that the token carries."""
    required_context_fields: tuple[FieldName, ...] = ()
    """Fields that the caller must give. The token carries them too."""
    required_output_format: str | None = None
    """The only format that it serves; a caller who asks for another is refused."""
    output_format: Literal["json", "text", "markdown", "html"] | None = None
    """What its text is. An HTML document where another was promised is a violation."""
    examples: tuple[dict[str, Any], ...] = ()
    """Calls that work, each as `{input, output, description}` or just the params."""
    resource_requirements: Resources | None = None
    """For choosing a replica, and for Kubernetes requests."""
    circuit_breaker: BreakerSettings | None = None
    """Its breaker, unless the gateway's entry says otherwise."""
    timeout_ms: Milliseconds | None = None
    """Its deadline, unless the gateway's entry says otherwise."""
    retry_count: RetryCount | None = None
    """Its retries, unless the gateway's entry says otherwise."""
    endpoint: str | None = None
    """A hint for people. The gateway never follows it."""
    data_retention_policy: str | Retention | None = None
    """How long it keeps callers' data, such as `72h`."""
    compliance_certificates: tuple[str, ...] = ()
    """Certificates that it declares."""
    audit_log_schema: list[str] | dict[str, Any] | None = None
    """Fields that it wants in its audit records."""


class ContractSpec(MethodSpec, frozen=True, kw_only=True):
    """What `plugin.yaml` holds and `/describe` answers."""

    protocol: Literal["jsonrpc", "capability", "mcp", "openapi"] | None = None
    """`/describe` says `jsonrpc` for that protocol, and nothing for `capability`."""
    instructions: str = ""
    """How to use its methods. MCP clients pass this on to their models."""
    methods: tuple[MethodSpec, ...] = ()
    """For several methods. Each inherits what it leaves out, bar schemas and examples."""


_NOT_INHERITED = {"name", "title", "input_schema", "output_schema", "examples"}
_UNSET: tuple[Any, ...] = (None, (), "", {})


class Method:
    """One method's contract, ready to enforce. `spec` includes what it inherits from its plugin."""

    def __init__(self, spec: MethodSpec, instructions: str = "") -> None:
        self.spec = spec
        self.instructions = instructions  # its plugin's
        self.name = spec.name
        self.input = _schema(spec, "input_schema")
        self.output = _schema(spec, "output_schema")
        self.imported = isinstance(self.input, ImportedSchema)  # so it describes, and may drift
        policy = spec.data_retention_policy
        self.retention = Retention(duration=policy) if isinstance(policy, str) else policy
        try:
            self.retention_s = duration_seconds(self.retention.duration) if self.retention else None
        except ValueError as error:
            raise SchemaError(str(error), ("data_retention_policy",)) from None
        self._refuses_html = spec.output_format not in (None, "html")

    @functools.cached_property
    def digest(self) -> str:
        return _digest(self.spec)

    def output_problem(self, value: Any, quick: bool = False) -> Problem | None:
        if self._refuses_html:
            has_text_fields = isinstance(value, dict) and self.spec.output_format != "json"
            for text in value.values() if has_text_fields else [value]:
                if isinstance(text, str) and _HTML_DOCUMENT.match(text):
                    promised = self.spec.output_format
                    message = f"an HTML document was sent where {promised} was promised"
                    return Problem("", message, f"answer with {promised}")
        return self.output.problem(value, quick)

    def example_inputs(self) -> list[dict[str, Any]]:
        """The params of each example, which is `{input, output?, description?}` or just those."""
        declared = self.input.source.get("properties", {})
        wrapped = set(Example.__struct_fields__)
        return [
            e["input"]
            if isinstance(e.get("input"), dict)
            and set(e) <= wrapped
            and not ("input" in declared and self.input.accepts(e))
            else e
            for e in self.spec.examples
        ]


class Contract:
    """A plugin's methods. Raises ConfigError, with every error, unless each can be enforced.

    `features` are an MCP server's requests beside its tools. With those, it needs no method.
    """

    def __init__(
        self, spec: ContractSpec, locate: Locate | None = None, features: Sequence[MethodSpec] = ()
    ) -> None:
        self.spec = spec
        self.name = spec.name
        itself = msgspec.structs.replace(spec, methods=())
        self.digest = json_codec.digest(
            list(map(_digest, paced((itself, *spec.methods, *features))))
        )
        self.features = {own.name: Method(own, spec.instructions) for own in features}
        self.methods: dict[str, Method] = {}
        self._locate = locate or (lambda place, message: Finding(f"{dotted(place)}: {message}"))
        self._places: dict[str, Place] = {}  # of each method in the file
        self._inheritable = {
            field: value
            for field in MethodSpec.__struct_fields__
            if field not in _NOT_INHERITED and (value := getattr(spec, field)) not in _UNSET
        }
        faults = []
        only = [] if features and spec.input_schema is None else [spec]
        for index, own in enumerate(paced(spec.methods or only)):
            place: Place = ("methods", index) if spec.methods else ()
            try:
                self._add(own)
                self._places[own.name] = place
            except SchemaError as error:
                faults.append(self._locate((*place, *error.place), str(error)))
        raise_faults(faults)
        self.served = self.methods | self.features if features else self.methods

    @classmethod
    def from_description(cls, description: Any) -> "Contract":
        """The contract in the JSON of `/describe`. Unknown keys are ignored."""
        try:
            return cls(msgspec.convert(_without_nulls(description), ContractSpec))
        except msgspec.ValidationError as error:
            raise ConfigError(readable(str(error))) from None

    @classmethod
    def from_json(cls, text: bytes) -> "Contract":
        """As `from_description`, but a method at a time, keeping no schema decoded.

        Decoding thousands in one step would hold the interpreter's lock for long. Raises JsonError.
        """
        try:
            fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
            listed = msgspec.json.decode(fields.pop("methods", b"[]"), type=list[msgspec.Raw])
            methods = tuple(_packed(json_codec.decode(bytes(one))) for one in paced(listed))
            own = _without_nulls(json_codec.decode(json_codec.encode(fields)))
            spec = msgspec.convert(own, ContractSpec)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return cls.from_description(json_codec.decode(text))  # which says where the fault is
        return cls(msgspec.structs.replace(spec, methods=methods))

    def require_fit_for_jsonrpc(self) -> None:
        message = "this name is reserved for the gateway on the jsonrpc protocol; rename it"
        raise_faults(
            self._locate((*self._places[method.name], "input_schema", "properties", name), message)
            for method in paced(self.methods.values())
            if _META_PARAM.search(method.input.text)
            for name in rpc.META_PARAMS
            if name in method.input.source.get("properties", {})
            or name in method.input.source.get("required", [])
        )

    def _add(self, own: MethodSpec) -> None:
        if not _METHOD_NAME.fullmatch(own.name):
            raise SchemaError("a name is 1 to 200 characters with no spaces", ("name",))
        if own.name in self.methods:
            raise SchemaError(f"two methods are named {own.name!r}", ("name",))
        if type(own) is not MethodSpec:
            own = MethodSpec(**{name: getattr(own, name) for name in MethodSpec.__struct_fields__})
        if taken := {k: v for k, v in self._inheritable.items() if getattr(own, k) in _UNSET}:
            own = msgspec.structs.replace(own, **taken)
        self.methods[own.name] = Method(own, self.spec.instructions)


def _digest(spec: MethodSpec) -> str:
    """A `Schema` stands for itself by its digest, which spares what it refers to."""
    return json_codec.digest(
        msgspec.to_builtins(spec, builtin_types=[Decimal], enc_hook=lambda schema: schema.digest)
    )


def _packed(description: Any) -> MethodSpec:
    """With a `Schema` in the place of each schema's source."""
    spec = msgspec.convert(_without_nulls(description), MethodSpec)
    schemas = {field: _schema(spec, field) for field in ("input_schema", "output_schema")}
    return msgspec.structs.replace(spec, **schemas)


def _without_nulls(description: Any) -> Any:
    """The description without its null fields, which serialisers write for what is not set."""
    if not isinstance(description, dict):
        return description
    given = {key: value for key, value in description.items() if value is not None}
    if isinstance(given.get("methods"), list):
        given["methods"] = [_without_nulls(method) for method in given["methods"]]
    return given


def _schema(spec: MethodSpec, field: str) -> Schema:
    source = getattr(spec, field)
    is_input = field == "input_schema"
    if isinstance(source, Schema):
        return source
    if source is None:
        anything = "{type: object}" if is_input else "{}"
        raise SchemaError(f"missing; write {anything} to accept anything", (field,))
    try:
        schema = Schema.shared(source)
    except SchemaError as error:
        raise SchemaError(str(error), (field, *error.place)) from None
    if is_input and not _describes_objects(source):
        raise SchemaError("input is an object, so this needs `type: object`", (field,))
    return schema


def _describes_objects(source: Any) -> bool:
    if not isinstance(source, dict):
        return False
    if "type" in source:
        return source["type"] in ("object", ["object"])
    return any(keyword in source for keyword in ("$ref", "allOf", "anyOf", "oneOf"))
