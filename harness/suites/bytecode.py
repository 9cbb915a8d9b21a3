"""Bytecode for a tree, made on this machine's CPU. Under QEMU, importing PyTorch from its sources takes minutes."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from archdiff.harness.images import background, cache, programs

UNCOMPILED = re.compile(r"/dist-packages/.*/tests?/")
SOURCE_STAMP = struct.Struct("<III")
"""After the magic number: the flags, and the source's time and size."""
MOST_PROCESSES = 8


def compile_tree(root: Path, python: Sequence[str], tag: str, others: Iterable[Path] = ()) -> None:
    """Bytecode is the same on every CPU, so that of an equal source in one of the `others` is taken over."""
    sources = [name for name, _ in cache.walk(root) if name.endswith(".py") and not UNCOMPILED.search(name)]
    for other in others:
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            descriptor = os.open(other, os.O_RDONLY)  # one that is being built may be renamed meanwhile
            held.callback(os.close, descriptor)
            sources = [
                name for name in sources if not _taken_over(Path(f"/proc/self/fd/{descriptor}"), root, name, tag)
            ]
    count = min(len(os.sched_getaffinity(0)), MOST_PROCESSES, len(sources))

    def compile_share(number: int) -> None:
        # Some packages hold samples of bad syntax.
        with tempfile.NamedTemporaryFile("w") as listed, contextlib.suppress(programs.ProgramFailed):
            print(*(root / name for name in sources[number::count]), sep="\n", file=listed, flush=True)
            options = ["-qq", "--invalidation-mode=timestamp", "-i", listed.name]
            programs.run([*python, "-I", "-m", "compileall", *options])

    with background.Pool(count or 1) as pool:
        list(pool.map(compile_share, range(count)))


def _taken_over(other: Path, root: Path, name: str, tag: str) -> bool:
    compiled = Path(name).parent / "__pycache__" / f"{Path(name).stem}.{tag}.pyc"
    with contextlib.suppress(OSError):
        code = (other / compiled).read_bytes()
        if code[4:16] == _stamp(other / name) and (other / name).read_bytes() == (root / name).read_bytes():
            (root / compiled).parent.mkdir(exist_ok=True)
            (root / compiled).write_bytes(code[:4] + _stamp(root / name) + code[16:])
            return True
    return False


def _stamp(source: Path) -> bytes:
    info = source.stat()
    return SOURCE_STAMP.pack(0, int(info.st_mtime) & 0xFFFFFFFF, info.st_size & 0xFFFFFFFF)
