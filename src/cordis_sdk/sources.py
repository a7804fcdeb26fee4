"""Where in an author's code something was declared, for messages about it."""

import sys
from dataclasses import dataclass
from pathlib import Path

from cordis_protocol.findings import Finding


@dataclass(frozen=True)
class Source:
    file: Path
    line: int

    @classmethod
    def of_caller(cls) -> "Source":
        """The line that called the function which calls this."""
        frame = sys._getframe(2)
        return cls(Path(frame.f_globals.get("__file__", "main.py")).absolute(), frame.f_lineno)

    def finding(self, message: str) -> Finding:
        return Finding(message, self.file, self.line)

    def mistake(self, message: str) -> TypeError:
        return TypeError(str(self.finding(message)))
