"""Decides whether spans are exported, without loading OpenTelemetry when they are not."""

import importlib.util
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cordis_runtime.otlp import SpanSender

log = logging.getLogger("cordis.tracing")

ENDPOINT_VARIABLE = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
NEEDS_EXTRA = (
    "exporting traces needs the extra `otlp`: "
    "pip install opentelemetry-sdk opentelemetry-exporter-otlp-proto-http"
)
_EXPORTER = "opentelemetry.exporter.otlp.proto.http"


def can_export() -> bool:
    try:
        return importlib.util.find_spec(_EXPORTER) is not None
    except ModuleNotFoundError:
        return False


def new_sender(
    service: str,
    environ: Mapping[str, str],
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> "SpanSender | None":
    """A span exporter for `url`, or for the collector that the standard variables name."""
    named = environ.get(ENDPOINT_VARIABLE) or environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    disabled = environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if not url and (not named or disabled or environ.get("OTEL_TRACES_EXPORTER") == "none"):
        return None
    if not can_export():
        log.warning(NEEDS_EXTRA)
        return None
    from cordis_runtime.otlp import SpanSender

    return SpanSender(environ.get("OTEL_SERVICE_NAME") or service, url, headers)
