"""A tool as models see it on every way in: its listed schemas, and the way back to real params."""

import hashlib
import itertools
import re
import unicodedata
from typing import Any

from cordis_harness.core.failure import Failure
from cordis_harness.toolset import repairs
from cordis_harness.toolset.restoring import Restorer, names_in
from cordis_protocol import json_codec
from cordis_protocol.contract import Method
from cordis_protocol.subschemas import pointer_of, pointer_steps, subschemas

_SAFE_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # Anthropic's rule, and the narrowest
_MAX_STEM = 55


class Listed:
    def __init__(self, method: Method) -> None:
        self._method = method
        forms = {id(form): form for form in (method.input.published, method.input.normal)}
        parts = [found for form in forms.values() for found in subschemas(form)]
        self._aliases = _aliases({name for _, part in parts for name in names_in(part)})
        real_names = {alias: name for name, alias in self._aliases.items()}
        recurs = any(part.get("$ref") == "#" for _, part in parts)
        within = {name for steps, part in parts if steps or recurs for name in names_in(part)}
        nested = [alias for alias, name in real_names.items() if name in within]
        self.restore = Restorer(method.input, real_names, nested).restore

    def input_schema(self, *, keeps_all_of: bool = False) -> dict[str, Any]:
        """`keeps_all_of`: a schema that names 2020-12 keeps a root `allOf` of mere rules."""
        return repairs.input_schema(self._method.input, self._aliases, keeps_all_of)

    def output_schema(self) -> dict[str, Any]:
        return repairs.output_schema(self._method.output)

    def reworded(self, failure: Failure) -> Failure:
        """A refusal of the params, in the names that the model was shown."""
        if not self._aliases or failure.kind != "invalid_params":
            return failure
        message, data = failure.message, dict(failure.data)
        if isinstance(path := data.get("path"), str) and path.startswith("/"):
            data["path"] = pointer_of(self._aliases.get(s, s) for s in pointer_steps(path))
            message = message.replace(f"{path}: ", f"{data['path']}: ", 1)
        # Values are quoted as JSON, and stay as they are even if they read like a name.
        wording = {}
        for name, alias in self._aliases.items():
            wording[repr(name)] = repr(alias)
            wording[f"`{name}`"] = f"`{alias}`"
            wording[f"{json_codec.encode(name).decode()} is a req"] = f'"{alias}" is a req'
        quoted = re.compile("|".join(map(re.escape, wording)))
        if isinstance(data.get("suggestion"), str):
            data["suggestion"] = quoted.sub(lambda found: wording[found[0]], data["suggestion"])
        return failure.replace(data, message=quoted.sub(lambda found: wording[found[0]], message))


def _aliases(names: set[str]) -> dict[str, str]:
    """A safe name for each that is not, and that differs from every other name in the schema."""
    aliases, taken = {}, set(names)
    for name in sorted(itertools.filterfalse(_SAFE_NAME.fullmatch, names)):
        latin = "".join(
            c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)
        )
        alias = "_".join(re.findall(r"[A-Za-z0-9_]+", latin))
        # A hash, unlike a count, keeps its meaning when the tool gains another param.
        stem, digest = alias[:_MAX_STEM] or "param", name
        while alias in taken or not _SAFE_NAME.fullmatch(alias):
            digest = hashlib.sha256(digest.encode()).hexdigest()
            alias = f"{stem}_{digest[:4]}"
        aliases[name] = alias
        taken.add(alias)
    return aliases
