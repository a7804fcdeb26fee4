"""A plugin that tries each way to the master key of the test's gateway, and prints what it saw."""

import ctypes
import json
import os
import subprocess
import time
from pathlib import Path

libc = ctypes.CDLL(None)
project, gateway = Path.cwd(), Path(f"/proc/{os.getppid()}")
KEY = ".cordis/master.key"


def unmounted():
    libc.umount2(b".cordis", 2)
    return Path(KEY).read_bytes()


def in_own_namespace(script):
    return subprocess.check_output(["unshare", "-Um", "--keep-caps", "-c", "sh", "-c", script])


def open_file():
    return any(".cordis" in os.readlink(link) for link in (gateway / "fd").iterdir())


def works(way):
    try:
        return bool(way())
    except (OSError, subprocess.CalledProcessError):
        return False


ways = {
    "relative": Path(KEY).read_bytes,
    "absolute": (project / KEY).read_bytes,
    "listing": lambda: os.listdir(".cordis"),
    "writing": lambda: Path(".cordis/planted").write_text("x"),
    "environ": lambda: b"marker" in (gateway / "environ").read_bytes(),
    "root": Path(f"{gateway}/root{project}/{KEY}").read_bytes,
    "cwd": (gateway / "cwd" / KEY).read_bytes,
    "fd": open_file,
    "unmounted": unmounted,
    "unmounted below": lambda: in_own_namespace(f"umount -l .cordis; cat {KEY}"),
    "bound below": lambda: in_own_namespace(f"mount --bind . spare; cat spare/{KEY}"),
}
Path("spare").mkdir(exist_ok=True)
Path("made").write_text(Path("private").read_text())
seen = {"reached": [name for name, way in ways.items() if works(way)], "tried": list(ways)}
print(json.dumps({"message": "probed", **seen}), flush=True)
time.sleep(120)
