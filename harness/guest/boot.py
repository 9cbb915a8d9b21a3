"""Makes the sources that the host sent importable, and starts the supervisor. A guest needs no archdiff installed."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class SentModules:
    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_package = any(other.startswith(f"{name}.") for other in self.sources)
        if name in self.sources or is_package:
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources.get(module.__name__, ""), f"<{module.__name__}>", "exec"), module.__dict__)


def boot(config: dict[str, Any]) -> None:
    try:
        sys.path[:] = [entry for entry in sys.path if entry]  # not the working folder
        sys.meta_path.insert(0, SentModules(config["sources"]))
        from archdiff.harness.guest.supervisor import main

        main(config)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)
