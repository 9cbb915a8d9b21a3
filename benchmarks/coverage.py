"""Counts the instructions that a command's emulated guests reach in a runtime's libraries.

    python benchmarks/coverage.py --save ours.json -- archdiff run --arch s390x --runtime onnxruntime --time 10m
    python benchmarks/coverage.py --against ours.json -- archdiff check node-tests --arch s390x --runtime onnxruntime

It watches from outside, so the command may be pytest or any release of archdiff. Guests must be 64-bit.
It chooses the qemu engine, and QEMU's lists stay in /tmp until the command ends.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from archdiff.harness import runtimes
from archdiff.harness.execution.coverage import Coverage, libraries_of
from archdiff.harness.guest.asides import KEEP_VARIABLE, perf_map_path

VERSION = 1
POLL_SECONDS = 0.5
# Every Python that the command starts loads this. It switches the perf map on in each QEMU, and notes its pid.
HOOK = """
import os, subprocess

class Popen(subprocess.Popen):
    def __init__(self, args, *more, **options):
        is_guest = not isinstance(args, str) and "qemu" in os.path.basename(args[0]) and "-L" in args
        if is_guest:
            options["env"] = {{**options["env"], "QEMU_PERFMAP": "1", {keep!r}: "1"}}
        super().__init__(args, *more, **options)
        if is_guest:
            open(os.path.join({folder!r}, f"{{self.pid}}.pid"), "w").close()

subprocess.Popen = Popen
"""


def watch(command: list[str], runtime: str) -> dict[str, set[int]]:
    libraries, guests = libraries_of(runtimes.runtime(runtime)), dict[int, Coverage]()
    reached: dict[str, set[int]] = defaultdict(set)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(HOOK.format(keep=KEEP_VARIABLE, folder=folder))
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        env = {**os.environ, "PYTHONPATH": path, "ARCHDIFF_ENGINE": "qemu", KEEP_VARIABLE: "1"}

        def pids() -> list[int]:
            return [int(note.stem) for note in Path(folder).glob("*.pid")]

        try:
            with subprocess.Popen(command, env=env, stdout=sys.stderr) as process:
                while process.poll() is None:
                    for pid in pids():
                        _note_libraries(pid, guests.setdefault(pid, Coverage(libraries)))
                    time.sleep(POLL_SECONDS)
            for pid, coverage in guests.items():
                with contextlib.suppress(FileNotFoundError), perf_map_path(pid).open("rb") as file:
                    while lines := file.read(16 << 20):
                        coverage.add_lines(lines)
                for name, addresses in coverage.reached.items():
                    reached[name] |= addresses
        finally:
            for pid in pids():
                perf_map_path(pid).unlink(missing_ok=True)
    print(f"The command ended with status {process.returncode}.")
    return reached


def _note_libraries(pid: int, coverage: Coverage) -> None:
    """A 64-bit guest's addresses are QEMU's own. A runtime that cannot be forked is only in the worker."""
    with contextlib.suppress(OSError):
        for each in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
            coverage.add_maps(Path(f"/proc/{each}/maps").read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runtime", default="onnxruntime", help="whose libraries count; use one architecture a run")
    parser.add_argument("--save", type=Path, help="write the addresses to this new file")
    parser.add_argument("--against", type=Path, help="show how many of them a saved run of the same image reached")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    if arguments.save and arguments.save.exists():
        parser.error(f"{arguments.save} exists. Name a new file.")
    saved = json.loads(arguments.against.read_text())["libraries"] if arguments.against else None
    reached = watch(arguments.command, arguments.runtime)
    if not reached:
        print(f"No emulated guest ran {arguments.runtime} under the qemu engine.", file=sys.stderr)
        return 1
    for name, addresses in sorted(reached.items()):
        print(f"{len(addresses):>10,}  {name}")
    total = sum(map(len, reached.values()))
    print(f"{total:>10,}  in all")
    if saved is not None:
        shared = sum(len(addresses.intersection(saved.get(name, ()))) for name, addresses in reached.items())
        print(f"{shared:>10,}  of them ({shared / total:.1%}) are in {arguments.against}")
    if arguments.save:
        libraries = {name: sorted(addresses) for name, addresses in reached.items()}
        arguments.save.write_text(json.dumps({"version": VERSION, "libraries": libraries}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
