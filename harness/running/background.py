"""Does some of pytest's work in a second process, since most of the rest keeps only one core busy."""

from __future__ import annotations

import gc
import multiprocessing
import os
import queue
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from archdiff.harness.errors import ArchdiffError, HarnessError
from archdiff.harness.interrupts import undisturbed
from archdiff.harness.running.jobs import Tell, follow_parent
from archdiff.harness.running.recorder import Recorder
from archdiff.harness.running.run import Run

POLL_SECONDS = 0.25
Work = TypeVar("Work", bound=Hashable)


class Background(Generic[Work]):
    """It is forked, so that it has the ops and runtimes that a conftest has registered. It ends with this process."""

    def __init__(self, works: Sequence[Work], opened: Callable[[], Run], do: Callable[[Run, Work, Tell], None]) -> None:
        context = multiprocessing.get_context("fork")
        self.works, self._opened, self._do = list(works), opened, do
        self._answers: Any = context.Queue()
        self._tally: Any = context.RawArray("d", 2)
        self._done: list[Recorder | ArchdiffError] = []
        self._process = context.Process(target=self._serve, args=(os.getpid(),), daemon=True)
        self._process.start()

    def result(self, work: Work, tell: Tell) -> Recorder:
        """Waits for what that work has recorded."""
        while len(self._done) <= self.works.index(work):
            was_alive = self._process.is_alive()
            try:
                self._done.append(self._answers.get(timeout=POLL_SECONDS))
            except queue.Empty:
                if not was_alive:
                    raise HarnessError("The sweep's process was ended. Is the machine out of memory?") from None
            tell(int(self._tally[0]), self._tally[1])
        if isinstance(answer := self._done[self.works.index(work)], ArchdiffError):
            raise answer
        return answer

    def _serve(self, parent: int) -> None:
        if not follow_parent(parent):
            return
        gc.freeze()  # or each collection would walk through, and copy, all that pytest has loaded
        run = self._opened()
        try:
            for work in self.works:
                self._answers.put(self._answer(replace(run, recorder=Recorder()), work))
        except KeyboardInterrupt:
            self._answers.cancel_join_thread()  # nobody reads it any more
        finally:
            with undisturbed():
                run.close()

    def _answer(self, run: Run, work: Work) -> Recorder | ArchdiffError:
        def tell(count: int, done: float) -> None:
            self._tally[:] = count, done

        try:
            self._do(run, work, tell)
        except ArchdiffError as error:
            return error
        except Exception:
            return HarnessError(f"{traceback.format_exc()}That is a bug in archdiff. Please report it.")
        return run.recorder
