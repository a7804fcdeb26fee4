"""A script that hides paths from a command, and then becomes that command. Linux only.

    python -I -S confine.py DESCRIPTOR PATH... -- [COMMAND...]
    python -I -S confine.py again FILE... -- PID...

A path with `ro:` before it is a file that stays readable, and cannot be changed or removed.
The second form covers files anew for commands that are running, and prints why it failed.
The first writes why it failed to DESCRIPTOR, which closes when the command starts. It is a
process of its own because the gateway has threads, and imports little as every child waits for it.

The command runs in a new user namespace, which shuts it out of the /proc entries of every process
outside. It keeps its ids, so files keep their owners. An empty mount covers each directory,
and a device that cannot be opened each file: an empty one could be saved or committed in its place.
Without CAP_SYS_ADMIN only a further namespace could touch those, where the kernel locks them.
"""

import ctypes
import os
import sys

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REC, _MS_SLAVE = 0x1, 0x4000, 0x80000
_MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_REMOUNT, _MS_BIND = 0x2, 0x4, 0x8, 0x20, 0x1000
_PR_CAPBSET_DROP, _CAP_SYS_ADMIN = 24, 21
READ_ONLY = "ro:"
_SIGPIPE, _SIGXFSZ = 13, 25  # Python ignores these, and the command would inherit that


def _call(name: str, *arguments: bytes | int | None) -> None:
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    if function(*(ctypes.c_ulong(a) if isinstance(a, int) else a for a in arguments)) == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def _map_ids(pid: int) -> None:
    """Maps every id to itself where that is allowed, as it is for root, and else our own."""
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        with open(f"/proc/self/{name}", "rb") as file:
            ranges = [[int(number) for number in line.split()] for line in file]
        try:
            _write(f"/proc/{pid}/{name}", "".join(f"{n} {n} {size}\n" for n, _, size in ranges))
        except PermissionError:
            if name == "gid_map":
                _write(f"/proc/{pid}/setgroups", "deny")
            _write(f"/proc/{pid}/{name}", f"{own} {own} 1")


def _enter_namespaces() -> None:
    """Only a process that stays outside may map more ids than its own, so a fork does that."""
    pid, (wait, go) = os.getpid(), os.pipe()
    if not (mapper := os.fork()):
        status = 1
        try:
            os.close(go)
            if os.read(wait, 1):
                _map_ids(pid)
                status = 0
        finally:
            os._exit(status)
    try:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        os.write(go, b"1")
    finally:
        os.close(go)
        _, status = os.waitpid(mapper, 0)
    if status:
        raise OSError(0, "ids cannot be mapped in a user namespace")


def is_exposed(file: str, root: str = "") -> bool:
    """Whether it is there, and not covered yet. `root` is that of another process."""
    path = root + file.removeprefix(READ_ONLY)
    try:
        is_shut = file.startswith(READ_ONLY) and os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError:
        return False
    return not is_shut and os.path.isfile(path)


def _cover(paths: tuple[str, ...]) -> None:
    for given in paths:
        path = os.fsencode(given.removeprefix(READ_ONLY))
        if os.path.isdir(path):
            _call("mount", b"cordis", path, b"tmpfs", _MS_RDONLY, b"mode=555")
        elif is_exposed(given):
            shut = _MS_RDONLY | _MS_NOSUID | _MS_NODEV | _MS_NOEXEC
            cover = path if given.startswith(READ_ONLY) else b"/dev/null"
            _call("mount", cover, path, None, _MS_BIND, None)
            _call("mount", None, path, None, _MS_REMOUNT | _MS_BIND | shut, None)


def _cover_for(pid: str, files: tuple[str, ...]) -> None:
    """In a fork, as there is no way back. The kernel refuses a process that is not confined."""
    if fork := os.fork():
        os.waitpid(fork, 0)
        return
    try:
        user, mounts = (os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("user", "mnt"))
        _call("setns", user, _CLONE_NEWUSER)
        _call("setns", mounts, _CLONE_NEWNS)
        _cover(files)
    except FileNotFoundError:  # the process has ended, or the file gone
        pass
    except OSError as error:
        os.write(1, str(error.strerror).encode())
    finally:
        os._exit(0)


def _hide(paths: tuple[str, ...]) -> None:
    _enter_namespaces()
    _call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
    _cover(paths)
    _call("prctl", _PR_CAPBSET_DROP, _CAP_SYS_ADMIN, 0, 0, 0)


def main(descriptor: str, *words: str) -> None:
    paths, command = words[: words.index("--")], words[words.index("--") + 1 :]
    if descriptor == "again":
        for pid in command:
            _cover_for(pid, paths)
        return
    os.set_inheritable(int(descriptor), False)
    try:
        with open("/proc/self/environ", "rb") as file:  # as given: Python may add to its own
            given = (entry.partition(b"=") for entry in file.read().split(b"\0") if entry)
        _hide(paths)
        if command:
            for number in (_SIGPIPE, _SIGXFSZ):
                _call("signal", number, None)
            os.execvpe(command[0], command, {name: value for name, _, value in given})
    except OSError as error:
        os.write(int(descriptor), str(error.strerror).encode())
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
