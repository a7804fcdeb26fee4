"""YAML that means the same to Cordis, which reads 1.2, and to Kubernetes, which reads 1.1."""

import io
import re
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

_BARE = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z/][\w./-]*", re.I | re.A)
_TEXT = "tag:yaml.org,2002:str"


class AsTyped(str):
    """A scalar that its author left unquoted, and whose spelling is kept."""


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> Any:
        is_block = "\n" in value and value.replace("\n", "").isprintable()
        style = "|" if is_block else None if _BARE.fullmatch(value) else '"'
        return self.represent_scalar(_TEXT, value, style)

    def as_typed(self, value: AsTyped) -> Any:
        tag = self.dumper.resolver.resolve(ScalarNode, value, (True, False))
        return self.represent_scalar(tag, str(value))


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(AsTyped, _Representer.as_typed)


def to_yaml(documents: Iterable[Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1 << 20
    output = io.StringIO()
    yaml.dump_all(documents, output)
    return output.getvalue()
