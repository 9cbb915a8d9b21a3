"""Progress on standard error: a live bar on a terminal, and an occasional line in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

Update = Callable[[str, float | None], None]
"""Takes what is going on, and the fraction that is done if that is known."""

SECONDS_BETWEEN_LINES = 15


class Display:
    def __init__(
        self, uncaptured: Callable[[], AbstractContextManager[object]] = nullcontext, shared: bool = False
    ) -> None:
        """`uncaptured` lets output through while pytest captures it. A `shared` terminal has no room for a bar."""
        self._uncaptured, self.shared = uncaptured, shared
        self._bars: Progress | None = None

    def say(self, text: str) -> None:
        with self._uncaptured():
            print(text, file=sys.stderr, flush=True)

    @contextmanager
    def task(self, title: str) -> Iterator[Update]:
        with (
            self._uncaptured(),
            (self._bar if sys.stderr.isatty() and not self.shared else self._lines)(title) as update,
        ):
            yield update

    @contextmanager
    def _lines(self, title: str) -> Iterator[Update]:
        print(title, file=sys.stderr, flush=True)
        last = time.monotonic()

        def update(text: str, fraction: float | None) -> None:
            nonlocal last
            if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                print(f"  {text}", file=sys.stderr, flush=True)

        yield update

    @contextmanager
    def _bar(self, title: str) -> Iterator[Update]:
        outer = self._bars
        bars = self._bars = outer or Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[text]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        task = bars.add_task(title, total=None, text="")
        try:
            with nullcontext() if outer else bars:
                yield lambda text, done: bars.update(task, text=text, total=None if done is None else 1, completed=done)
        finally:
            bars.remove_task(task)
            self._bars = outer


class Silent(Display):
    @contextmanager
    def task(self, title: str) -> Iterator[Update]:
        yield lambda text, fraction: None
