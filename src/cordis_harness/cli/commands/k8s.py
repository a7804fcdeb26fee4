"""`cordis k8s render`."""

import ipaddress
import os
import re
import sys
from typing import Annotated, Literal
from urllib.parse import urlsplit

import typer

from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, new_app, print_lines
from cordis_harness.cli.kubernetes.parts import DNS_LABEL, Options
from cordis_harness.cli.kubernetes.render import Rendering
from cordis_harness.cli.kubernetes.text import to_yaml
from cordis_harness.config.pipeline import matching_files
from cordis_harness.config.plugin import is_http_url
from cordis_protocol import __version__
from cordis_protocol.findings import ConfigError

app = new_app("Run a configuration on Kubernetes.")
app.callback()(lambda: None)  # or Typer would make its only subcommand the command itself


@app.command()
def render(
    config: ConfigOption = DEFAULT_CONFIG,
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="Where it runs.")] = "default",
    name: Annotated[str, typer.Option(help="The gateway's name in the cluster.")] = "cordis",
    image: Annotated[
        str, typer.Option(help="The gateway's image, built from deploy/Dockerfile.")
    ] = f"cordis-harness:{__version__}",
    replicas: Annotated[
        int | None, typer.Option(min=1, help="Gateways: 2 with a shared registry, else 1.")
    ] = None,
    storage: Annotated[str, typer.Option(help="The size of each gateway's volume.")] = "10Gi",
    autoscaler: Annotated[
        Literal["keda", "hpa"], typer.Option(help="KEDA on the P95, or a plain HPA on CPU.")
    ] = "keda",
    prometheus: Annotated[
        str, typer.Option(help="Where KEDA asks for the P95.")
    ] = "http://prometheus-operated.monitoring.svc:9090",
    egress: Annotated[
        list[str] | None,
        typer.Option(help="A network that plugins may reach, in place of public HTTPS."),
    ] = None,
) -> None:
    """Print the manifests of the gateway, and of each plugin that has an `image`."""
    if not DNS_LABEL.fullmatch(name):
        raise ConfigError("--name takes up to 50 small letters, digits and '-'")
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise ConfigError("--namespace takes up to 63 small letters, digits and '-'")
    if not re.fullmatch(r"\d+(\.\d+)?[MGT]i?", storage):
        raise ConfigError("--storage is a size such as 10Gi")
    if not is_http_url(prometheus) or "@" in urlsplit(prometheus).netloc:
        raise ConfigError("--prometheus is a URL with no password, such as http://prometheus:9090")
    try:
        networks = tuple(str(ipaddress.ip_network(network)) for network in egress or ())
    except ValueError as error:
        raise ConfigError(f"--egress takes a network such as 10.1.0.0/16: {error}") from None
    options = Options(name, namespace, image, replicas, storage, autoscaler, prometheus, networks)
    rendering = Rendering(config, os.environ, options, matching_files)

    sys.stdout.buffer.write(to_yaml(rendering.manifests).encode())
    sys.stdout.flush()
    lines = [f"note: {note}" for note in rendering.notes]
    lines.append(f"The Secret {rendering.secret.name} in {namespace} must have these keys:")
    lines += [f"  {key}: {holds}" for key, holds in rendering.secret.keys.items()]
    lines.append("Apply the manifests with `kubectl apply --server-side -f FILE`.")
    print_lines("\n".join(lines), to_stderr=True)
