"""What a plugin's processes must not read, or not change."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

LOCK_FILE = "cordis.lock"
_ENV_FILE = r"\.env(?!\.(?:example|sample|template)$)(?:\..+)?|.+\.env"


@dataclass(frozen=True)
class Hidden:
    data_dir: Path
    config: Path | None = None  # with the files of variables beside it
    keys: tuple[Path, ...] = ()
    spared: tuple[Path, ...] = ()  # what the plugin's own entry names

    def files(self, folders: list[str]) -> list[str]:
        """The real paths of those that exist now. `folders` is where the config's has been."""
        paths: list[str | Path] = [*self.keys]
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
        """As `files`. With the lock file open to it, a server could accept its own new tools."""
        paths = (os.path.realpath(Path(folder, LOCK_FILE)) for folder in folders)
        return sorted(set(filter(os.path.isfile, paths)))
