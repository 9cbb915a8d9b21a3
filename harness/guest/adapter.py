"""What a runtime or a converter implements. Its file is sent to the guest, so it imports its library lazily."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

CPU = "cpu"


def split_device(device: str) -> tuple[str, dict[str, str]]:
    """The name and the options in a spelling such as "cuda:device_id=1:use_tf32=0"."""
    name, *options = re.split(r":(?=[\w.-]+=)", device)
    return name, dict(option.split("=", 1) for option in options)


class Unsupported(Exception):
    """The runtime says that it lacks an op, a dtype or a format. That is no finding."""


class Declined(Unsupported):
    """The adapter cannot or will not pass this on. That says nothing about the runtime."""


@dataclass(frozen=True)
class Job:
    """One model as a guest sees it."""

    format: str
    files: Mapping[str, bytes]
    inputs: Mapping[str, Any]
    """Arrays. Only for a runtime that `takes_any_value`, also lists, dicts, None and the types of ml_dtypes."""
    outputs: Sequence[str]
    output_ranks: Sequence[int | None]
    """For runtimes that pad or drop unit axes; None where nothing is expected."""
    optimize: bool
    scratch: Path
    """A folder that may not exist yet, and is removed after the job."""
    options: Mapping[str, Any] = field(default_factory=dict)
    output_dtypes: Sequence[str] = ()
    """For runtimes that answer in one dtype only; empty where nothing is expected."""

    @property
    def data(self) -> bytes:
        """The bytes of the main file."""
        return next(iter(self.files.values()))

    @property
    def threads(self) -> int:
        return int(self.options.get("threads", 1))

    @property
    def device(self) -> tuple[str, dict[str, str]]:
        """Its name and its options."""
        return split_device(self.options.get("device", CPU))

    def path(self) -> Path:
        """Writes all files to the scratch folder, and returns the main one."""
        for name, data in self.files.items():
            (self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (self.scratch / name).write_bytes(data)
        return self.scratch / next(iter(self.files))


@dataclass(frozen=True)
class Needs:
    """What an image must hold, beside Python and numpy."""

    debian: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    missing: str = ""
    """Why no image can be had for this architecture."""


@dataclass(frozen=True)
class Placement:
    """Where a model's nodes ran, as the runtime counts them."""

    on_device: int
    nodes: int
    precision: str = "float32"
    """What the device computes float32 in: float32, tf32, float16 or bfloat16."""


@dataclass(frozen=True)
class Miss:
    """A wrong result or an exception, as the host sees it."""

    version: str
    symptom: str
    """For a wrong result "values", "shape", "dtype" or "count"; else "error", or "memory" at the limit on that."""
    inputs: Sequence[Any]
    """The arrays that were fed."""
    values: Sequence[Any]
    """The true values of the expected outputs and, where they are known, of the tensors on the way."""
    constants: Sequence[Any] = ()
    """The arrays that the model stores, where they are known."""


class Tool:
    """A library that runs in a worker."""

    name: ClassVar[str]
    modules: ClassVar[tuple[str, ...]] = ()
    """Must be importable beside archdiff for the tool to run on `native`."""
    extra: ClassVar[str] = ""
    """The extra of archdiff that installs them."""
    image: ClassVar[str] = ""
    """The name of its image, if not its own. Tools with the same image name and needs share one."""
    own_environment: ClassVar[tuple[str, ...]] = ()
    """Requirements that conflict with archdiff's: on `native` they get an environment of their own."""
    fork_safe: ClassVar[bool] = False
    """Whether a process that has run models can be forked. That makes going on after a crash cheap."""
    slow: ClassVar[bool] = False
    """Whether a model takes more like a second than a millisecond. Slow tools get more time and fewer probes."""

    @classmethod
    def needs(cls, arch: str) -> Needs:
        """What to install in the image for an architecture, such as "s390x"."""
        return Needs()

    @classmethod
    def usage(cls, job: Job) -> str:
        """For ISSUE.md: its usual API on the job's files, from the dict `inputs` to the list `outputs`."""
        return ""

    @classmethod
    def declared_limit(cls, miss: Miss) -> str:
        """The limit in its manual that this model is beyond, if any. That makes the miss `unsupported`."""
        return ""

    def start(self) -> str:
        """Imports the library and returns its version."""
        raise NotImplementedError


class Runtime(Tool):
    """Loads and runs models. It raises Unsupported for what it says that it lacks; other exceptions are findings."""

    formats: ClassVar[tuple[str, ...]] = ("onnx",)
    has_optimizer: ClassVar[bool] = False
    """Whether `Job.optimize` changes anything."""
    passes: ClassVar[tuple[str, ...]] = ()
    """Optimizer passes that `load` switches off when `Job.options["disabled_passes"]` lists them."""
    axes: ClassVar[tuple[str, ...]] = ()
    """The further settings in `Job.options` that it follows, such as "threads"."""
    fixed_at_first_load: ClassVar[tuple[str, ...]] = ()
    """Those of them that a process cannot change afterwards."""
    listing_device: ClassVar[str] = CPU
    """The device whose image shows all of its devices, for `archdiff doctor`."""
    optimizer_device: ClassVar[str] = ""
    """The device that `Job.optimize` switches on by itself. Its control on the CPU runs with optimizations off."""
    reusable: ClassVar[bool] = False
    """Whether `run` may be called again on what `load` gave, with other inputs. If not, each run has its own load."""
    takes_any_value: ClassVar[bool] = False
    """Whether it can be given sequences, maps, optionals and the narrow types of ml_dtypes."""
    by_default: ClassVar[str] = ""
    """Where it runs without being named, beside `native`: "images" with Debian's packages, or "everywhere"."""
    first_choice: ClassVar[bool] = True
    """False if a user's file should go to another runtime that reads it, unless this one is named."""
    only_when_named: ClassVar[bool] = False
    """True if it is never among the defaults, nor in `all`, since it needs more than Python."""
    writers: ClassVar[tuple[str, ...]] = ()
    """Where a format has several writers and it can read the files of only some, their names."""

    @classmethod
    def prepared_by(cls, format: str, arch: str) -> str | None:
        """The converter that must first turn this format into the runtime's own, on the host."""
        return None

    @classmethod
    def other_conventions(
        cls, format: str, files: Mapping[str, bytes], ranks: Mapping[str, int]
    ) -> Sequence[Mapping[str, Any]]:
        """`Job.options` for further tries, where a model leaves open how to feed it. Any try may be right.

        `ranks` has the inputs and the expected outputs, by name.
        """
        return []

    @classmethod
    def code_for(cls, format: str, optimize: bool, options: Mapping[str, Any]) -> str:
        """The lines that set it up so in a user's own program, for `archdiff check` to print as a cure."""
        return ""

    @classmethod
    def device_named(cls, spelling: str) -> str:
        """Its own name for a device that some build of it may have, and otherwise ""."""
        return ""

    @classmethod
    def device_packages(cls, device: str) -> tuple[str, ...]:
        """The Debian packages that an image needs for that device, beside those of `needs`."""
        return ()

    def devices(self) -> Sequence[str]:
        """Those that it can use here, beside "cpu"."""
        return ()

    def placement(self, loaded: Any, job: Job) -> Placement:
        """Asked after the first run of a load on a device. Without a node there, the model is `unsupported`."""
        return Placement(0, 0)

    def load(self, job: Job) -> Any:
        raise NotImplementedError

    def run(self, loaded: Any, job: Job) -> Sequence[Any]:
        """Returns the outputs in the order of `job.outputs`, or all of the model's if that is empty."""
        raise NotImplementedError

    def describe(self, job: Job) -> dict[str, Any]:
        """For users' own files: {"inputs": [{"name", "dtype", "shape"}], "outputs": [names]}; a free axis is None."""
        raise Declined(f"{self.name} cannot list a model's inputs")


class Converter(Tool):
    """Turns a model's files into other files. It is under test too, with the stage `convert`."""

    @classmethod
    def host_packages(cls, arch: str) -> tuple[str, ...]:
        """Debian programs that it runs, such as a linker for `arch`. `Job.options["host_tools"]` locates them."""
        return ()

    def convert(self, job: Job) -> Mapping[str, bytes]:
        """Returns the new files, the main one first. `job.options` holds "to" (a format) and "arch" (the reader's)."""
        raise NotImplementedError
