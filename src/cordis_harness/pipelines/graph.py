"""A pipeline's graph, as JSON and as a Mermaid diagram."""

import re
from collections.abc import Mapping
from typing import Any

from cordis_harness.core.target import Target
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_protocol import json_codec

_MARKUP = re.compile(r"[^\w .,:/()=!'>$+-]|(?<=\$)\$")  # `$$` would start a formula


def describe(pipeline: Pipeline, targets: Mapping[str, Target]) -> dict[str, Any]:
    """A node's `target` is null until its contract is known. Mappings may be private."""
    nodes = pipeline.nodes.values()
    return {
        "nodes": [_describe_node(node, targets.get(node.id)) for node in nodes],
        "edges": [{"from": node.id, "to": later.id} for node in nodes for later in node.then],
    }


def mermaid(graph: Mapping[str, Any]) -> str:
    # Ids such as `end` are keywords there, so nodes go by number.
    numbers = {node["id"]: f"n{number}" for number, node in enumerate(graph["nodes"])}
    lines = ["flowchart TD"]
    for node in graph["nodes"]:
        rows = [node["id"], node["capability"]]
        for key, word in (("condition", "if"), ("for_each", "for each"), ("fallback", "fallback")):
            rows += [f"{word}: {node[key]}"] if node[key] else []
        label = '"' + "<br>".join(map(_escaped, rows)) + '"'
        shape = "{{%s}}" if node["condition"] else "[[%s]]" if node["for_each"] else "[%s]"
        lines.append(f"    {numbers[node['id']]}{shape % label}")
    lines += [f"    {numbers[edge['from']]} --> {numbers[edge['to']]}" for edge in graph["edges"]]
    return "\n".join(lines)


def _describe_node(node: Node, target: Target | None) -> dict[str, Any]:
    settings = node.settings
    strategies = [
        step if isinstance(step, str) else next(iter(json_codec.decode(json_codec.encode(step))))
        for step in settings.fallback_strategy
    ]
    return {
        "id": node.id,
        "capability": settings.capability,
        "target": target and target.id,
        "description": settings.description,
        "condition": node.condition and node.condition.text,
        "for_each": None
        if node.for_each is None
        else getattr(node.for_each, "text", "a fixed list"),
        "fallback": ", ".join(strategies) or None,
    }


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: f"#{ord(found[0])};", " ".join(text.split()))
