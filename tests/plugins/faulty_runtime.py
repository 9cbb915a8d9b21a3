"""onnxruntime with deliberate faults. An input's name picks one, as does FAULTS="Relu:segfault,Tanh:wrong"."""

import ctypes
import errno
import os
import stat
import struct
import time
from pathlib import Path

from archdiff.harness.guest.adapter import Unsupported
from archdiff.harness.runtimes.onnxruntime import OnnxRuntime


def protocol_pipe():
    """The worker keeps its input and its output in the first two descriptors after the standard ones."""
    return [fd for fd in range(3, 6) if not stat.S_ISREG(os.fstat(fd).st_mode)][1]


def eat_memory():
    hoard = []
    while True:
        hoard.append(b"x" * (8 << 20))


def flood_then_abort():
    for _ in range(400):
        os.write(2, b"noise " * 10_000)
    os.write(2, b"last words")
    os.abort()


def hang():
    if "HANG_MARK" in os.environ:
        os.close(os.open(os.environ["HANG_MARK"], os.O_CREAT))
    time.sleep(3600)


def free_wrongly():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.malloc(1 << 12) + 1)
    libc.free(block)


def take_mark():
    """True once, after a test has made the file."""
    mark = Path(os.environ["ONCE_MARK"])
    return mark.exists() and not mark.unlink()


def take_turn():
    """True every other time, in whichever worker."""
    return not take_mark() and not Path(os.environ["ONCE_MARK"]).touch()


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


ACTS = {
    "segfault": lambda: (os.write(2, b"about to read address 8\n"), ctypes.string_at(8)),
    "abort": os.abort,
    "late_heap": free_wrongly,
    "late_abort": os.abort,
    "wandering_heap": free_wrongly,
    "exit": lambda: os._exit(0),
    "hang": hang,
    "garbage": lambda: os.write(1, b"ADF1" + bytes(range(256)) * 40),
    "raise": lambda: 1 / 0,
    "eat": eat_memory,
    "flood": flood_then_abort,
    "scribble": lambda: os.write(protocol_pipe(), b"this is no frame, but it is long enough"),
    "announce": lambda: os.write(protocol_pipe(), struct.pack("<4sIQ", b"ADF1", 2, 1 << 60)),
    "full_disk": full_disk,
    "segfault_in_reply": lambda: setattr(os, "write", lambda *_: ctypes.string_at(8)),
}


class Faulty(OnnxRuntime):
    name = "faulty"
    formats = ("onnx",)
    poisoned = False
    threaded_runs = 0

    def start(self):
        real = super().start()
        return os.environ.get("VERSION", real)

    def faults(self, job):
        planted = (each.split(":") for each in os.environ.get("FAULTS", "").split(",") if each)
        # An op's name is field 4 of a node and an attribute's is field 1, each after its length.
        marks = (
            (bytes([0x22 if name[0].isupper() else 0x0A, len(name)]) + name.encode(), act) for name, act in planted
        )
        return [*job.inputs, *(act for mark, act in marks if mark in job.data)]

    def load(self, job):
        if "segfault_at_load" in self.faults(job):
            ACTS["segfault"]()
        if {"late_heap", "late_abort"} & {*self.faults(job)} and os.uname().machine != "s390x":
            free_wrongly()  # only s390x gets as far as the run
        if "wandering_heap" in self.faults(job) and take_mark():
            free_wrongly()
        if "refuse" in self.faults(job) or ("refuse_optimized" in self.faults(job) and job.optimize):
            raise Unsupported("there is no such kernel")
        return super().load(job)

    def run(self, loaded, job):
        faults = self.faults(job)
        for fault in faults:
            ACTS.get(fault, int)()
        if "flaky_device" in faults and "device" in job.options and os.urandom(1)[0] < 180:
            raise ValueError("the device is lost")
        if "abort_once" in faults and take_mark():
            os.abort()
        if "raise_once" in faults and take_mark():
            raise ValueError("this memory was never written")
        if "heap_but_once" in faults and not take_mark():
            free_wrongly()
        outputs = super().run(loaded, job)
        wrong = "wrong" in faults or ("wrong_optimized" in faults and job.optimize)
        wrong |= "victim" in faults and (self.poisoned or "poison_this" in faults)
        last = outputs[0].shape[-1:] if faults and hasattr(outputs[0], "shape") else ()
        wrong |= any(f"wrong_at_{length}" in faults for length in last)
        if any(f"raise_at_{length}" in faults for length in last):
            raise KeyError("no kernel for this length")
        if "zeros" in faults:
            return [0 * output for output in outputs]
        wrong |= "flaky" in faults and os.urandom(1)[0] < 128
        if "rare_race" in faults and job.threads > 1:
            time.sleep(0.002)
            self.threaded_runs += 1
            wrong |= self.threaded_runs % 70 == 0
        self.poisoned |= "poison" in faults or ("poison_device" in faults and "device" in job.options)
        is_upset = wrong or "misshapen" in faults
        if is_upset and "stumble" in faults:
            ACTS["segfault"]()
        if is_upset and ("choke" in faults or ("choke_by_turns" in faults and take_turn())):
            raise ValueError("the shapes do not match")
        if "raise_on_s390x" in faults and os.uname().machine == "s390x":
            raise ValueError("the size is garbage")
        if "misshapen" in faults:
            return [output.T for output in outputs]
        if "huge" in faults:
            return [outputs[0].ravel()[:1].repeat(1 << 25)]
        return [output + 100 for output in outputs] if wrong else outputs
