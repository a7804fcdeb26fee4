"""What a contract declares about its data, held against what the operator requires."""

from collections.abc import Iterator

from cordis_harness.config.governance import Requirements
from cordis_protocol.contract import Contract, Method, duration_seconds
from cordis_protocol.findings import ConfigError
from cordis_protocol.names import shorten


def audit_fields(method: Method) -> list[str]:
    """`audit_log_schema` is a list of names, a mapping from names, or a JSON Schema."""
    schema = method.spec.audit_log_schema or []
    if isinstance(schema, dict) and (
        schema.get("type") == "object" or schema.keys() & {"properties", "required", "fields"}
    ):
        parts = [schema.get(key) for key in ("properties", "required", "fields")]
        names = [name for part in parts if isinstance(part, list | dict) for name in part]
        return list(dict.fromkeys(name for name in names if isinstance(name, str)))
    return list(schema)


def shortfalls(method: Method, required: Requirements) -> Iterator[str]:
    spec = method.spec
    wanted = set(required.fields)
    if required.max_retention is not None or required.encryption:
        wanted.add("data_retention_policy")
    yield from (f"declares no {field}" for field in sorted(wanted) if not getattr(spec, field))
    held = {name.casefold() for name in spec.compliance_certificates}
    if lacking := [name for name in required.certificates if name.casefold() not in held]:
        yield f"lacks the certificate {', '.join(lacking)}"
    if method.retention and method.retention_s:
        longest = required.max_retention
        if longest is not None and method.retention_s > duration_seconds(longest):
            yield f"keeps data for {method.retention.duration}, longer than {longest}"
        accepted = {name.casefold() for name in required.encryption}
        if accepted and (method.retention.encryption or "").casefold() not in accepted:
            yield f"does not declare the encryption {' or '.join(required.encryption)}"
    if lacking := [name for name in required.audit_fields if name not in audit_fields(method)]:
        yield f"has no {', '.join(lacking)} in its audit_log_schema"


def validate(contract: Contract, required: Requirements) -> None:
    """Raises ConfigError. The reason names no method: a caller may be allowed only some."""
    if required == Requirements():
        return
    found = (text for method in contract.methods.values() for text in shortfalls(method, required))
    if reasons := "; ".join(dict.fromkeys(found)):
        raise ConfigError(f"it does not meet governance.require: it {shorten(reasons, 500)}")
