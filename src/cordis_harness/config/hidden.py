"""What a plugin's processes must not read, or not change."""

import contextlib
import os
import re
import weakref
from dataclasses import dataclass, field
from pathlib import Path

LOCK_FILE = "cordis.lock"
_ENV_FILE = r"\.env(?!\.(?:example|sample|template)$)(?:\..+)?|.+\.env"


@dataclass(eq=False)
class NamedFiles:
    """The files that a config has named at any reading.

    All its readings share one, so that a reload's files are kept from running processes too.
    """

    keys: frozenset[Path] = frozenset()
    definitions: frozenset[str] = frozenset()  # real paths of pipelines, contracts and documents

    @staticmethod
    def of(config: Path) -> "NamedFiles":
        return _named.setdefault(config, NamedFiles())


_named = weakref.WeakValueDictionary[Path, NamedFiles]()


@dataclass(frozen=True)
class Hidden:
    data_dir: Path
    config: Path | None = None  # with the files of variables beside it
    named: NamedFiles = field(default_factory=NamedFiles)
    spared: tuple[Path, ...] = ()  # what the plugin's own entry names

    def files(self, folders: list[str]) -> list[str]:
        """The real paths of those that exist now. `folders` is where the config's has been."""
        paths: list[str | Path] = [*self.named.keys]
        if self.config:
            paths.append(self.config)
            name = re.escape(self.config.name)
            # With the copies that editors keep: a.bak, a~, .a.swp and #a#.
            secret = re.compile(rf"[.#]?(?:{name}(?:\..+)?|{_ENV_FILE})(?:[~#]|\.sw.|\.bak)?")
            for folder in folders:
                with contextlib.suppress(OSError):
                    paths += (Path(folder, n) for n in os.listdir(folder) if secret.fullmatch(n))
        spared = set(map(os.path.realpath, self.spared))
        return sorted({os.path.realpath(p) for p in paths if os.path.isfile(p)} - spared)

    def read_only(self, folders: list[str]) -> list[str]:
        """As `files`. With these, a server could accept its new tools or edit a pipeline."""
        paths = (os.path.realpath(Path(folder, LOCK_FILE)) for folder in folders)
        return sorted(set(filter(os.path.isfile, (*paths, *self.named.definitions))))
