"""Runs one command in a tree, with all its descendants. A script for the host's CPU that needs only Python.

PRoot traces them: it looks every path up in the tree, and starts every program through QEMU. That takes no privilege.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import json
import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

SYSTEM = ("bin", "etc", "lib", "lib32", "lib64", "libx32", "sbin", "usr")
"""These are the tree's, whether it has them or not."""
HOSTS = ("dev", "home", "proc", "root", "run", "sys", "tmp")
"""These are never the tree's. Any other folder is, if the tree has something in it."""
FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
SHOW_STACK = signal.SIGVTALRM
PROOT_ENV = {
    "PROOT_DONT_POLLUTE_ROOTFS": "1",
    "PROOT_FORCE_FOREIGN_BINARY": "1",  # or it would run a program for the host's CPU without QEMU
    "PROOT_NO_SECCOMP": "1",  # Debian's build has no filter, yet would wait for one, and translate nothing
}
# PRoot's own status is that of whichever process exited last, and it knows none for a signal.
WRAPPER = """
folder=$1; shift
trap : HUP INT QUIT TERM
if command -v -- "$1" >/dev/null; then
    (read -r pid rest </proc/self/stat; echo "$pid" >"$folder/pid"; exec "$@")
else
    printf 'archdiff: The target has no program %s. --with adds packages.\\n' "$1" >&2; (exit 127)
fi
echo $? >"$folder/status"
"""
UNTRANSLATED = {"io_uring_setup": 425, "clone3": 435, "openat2": 437, "faccessat2": 439}
EXECVEAT = {"x86_64": 322, "aarch64": 281}
FIRST_UNKNOWN = 452
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 1, 22, 38, 2
LOAD, IF_EQUAL, IF_AT_LEAST, RETURN, ALLOW, FAIL = 0x20, 0x15, 0x35, 0x06, 0x7FFF0000, 0x50000
FAILED = 3


def proot(spec: dict[str, Any], folder: Path) -> list[str]:
    root = Path(spec["root"])
    binds = [f"{source}:{place}" for source, place in spec["binds"]]
    if root != Path("/"):
        shared = [path for path in Path("/").iterdir() if os.path.isdir(path) and _is_shared(path.name, root)]  # noqa: PTH112
        further = (path for path in map(Path, spec["shared"]) if not any(map(path.is_relative_to, shared)))
        binds += [str(path) for path in (*shared, *further) if path.exists()]
    argv = [*spec["proot"], "--kill-on-exit", "-r", str(root), "-w", spec["cwd"], *(f"--bind={each}" for each in binds)]
    if spec["qemu"]:
        (folder / "qemu").symlink_to(spec["qemu"][0])  # PRoot splits its command at spaces
        argv += ["-q", " ".join([str(folder / "qemu"), *spec["qemu"][1:]])]
    return argv


def _is_shared(name: str, root: Path) -> bool:
    return name in HOSTS or not (name in SYSTEM or ":" in name or any((root / name).glob("*")))


def prepare_child(traced: bool) -> None:
    """System calls that PRoot does not know would reach the host's files. Their callers have older ones to try."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _prctl(PR_SET_PDEATHSIG, signal.SIGQUIT)  # on which PRoot kills all that it traces
    if not traced:
        return
    refused = [*UNTRANSLATED.values(), EXECVEAT.get(os.uname().machine, FIRST_UNKNOWN)]
    tests = [(IF_AT_LEAST, FIRST_UNKNOWN), *((IF_EQUAL, number) for number in refused)]
    steps = [(LOAD, 0, 0, 0), *((code, len(tests) - index, 0, number) for index, (code, number) in enumerate(tests))]
    steps += [(RETURN, 0, 0, ALLOW), (RETURN, 0, 0, FAIL | errno.ENOSYS)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    _prctl(PR_SET_NO_NEW_PRIVS, 1)
    _prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int = 0) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl")


def number_in(path: Path) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return int(path.read_text())
    return None


def end_with_input(child: subprocess.Popen[bytes]) -> None:
    hangup = select.poll()
    hangup.register(0, 0)
    hangup.poll()
    os.kill(child.pid, signal.SIGQUIT)


def supervise(spec: dict[str, Any], folder: Path) -> int:
    prefix = proot(spec, folder) if spec["root"] else []
    env = {**(os.environ if spec["inherits"] else {}), **spec["env"]}
    env |= {**PROOT_ENV, "PROOT_TMP_DIR": str(folder)} if prefix else {}
    awaited = {*FORWARDED, SHOW_STACK, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    argv = [*prefix, "/bin/sh", "-c", WRAPPER, "archdiff", str(folder), *spec["command"]]
    child = subprocess.Popen(
        argv, env=env, cwd=spec["cwd"], close_fds=False, preexec_fn=lambda: prepare_child(bool(prefix))
    )
    if spec["serves"]:
        threading.Thread(target=end_with_input, args=[child], daemon=True).start()
    received = 0
    while child.poll() is None:
        info = signal.sigwaitinfo(awaited)
        if info.si_signo == signal.SIGCHLD:
            continue
        received = info.si_signo
        if (pid := number_in(folder / "pid")) is None:
            child.send_signal(signal.SIGQUIT)
        elif info.si_code <= 0:  # what the terminal sends has reached the command too
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, received)
    if (status := number_in(folder / "status")) is not None:
        return status
    if received:
        return 128 + received
    print("archdiff: PRoot ended before the command. It needs ptrace, and /bin/sh on the target.", file=sys.stderr)
    return FAILED


def main(folder: Path) -> int:
    spec = json.loads((folder / "spec.json").read_bytes())
    try:
        return supervise(spec, folder)
    except (OSError, subprocess.SubprocessError) as error:
        print(f"archdiff: Cannot start the command under PRoot and a seccomp filter: {error}", file=sys.stderr)
        return FAILED
    finally:
        if not spec["serves"]:  # archdiff has become this process
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
