"""A guest has the CPU that was asked for, or the run is refused."""

import pytest

from archdiff.harness import runtimes
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.engines.base import Launch
from archdiff.harness.errors import UsageError

ONNXRUNTIME = runtimes.runtime("onnxruntime")
SMALL_BLOCK = """
import ctypes
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.free(ctypes.c_void_p(libc.memset(ctypes.c_void_p(block := libc.malloc(200)), 0, 200) and block))
print(ctypes.string_at(libc.malloc(200), 200)[100:101].hex())
"""
pytestmark = pytest.mark.guest


@pytest.fixture(scope="module")
def guests(open_run):
    return open_run(engine="qemu").guests


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("x86_64:SapphireRapids", "cannot emulate avx512f.*x86_64:Haswell"),
        ("x86_64:Cascadelake-Server", "cannot emulate avx512f"),
        ("x86_64:Haswel", "Unknown CPU model.*Haswell"),
        ("x86_64:Nehalem,nonsense=on", "nonsense"),
        ("s390x:z13", "a z15's instructions whatever the model"),
        ("s390x:z14-base,vx=on", "a z15's instructions whatever the model"),
        ("s390x:zEC12", "a z15's instructions whatever the model"),
        ("s390x:z16", "Use z15, max"),
        ("s390x:gen16a", "Use z15, max"),
    ],
)
def test_a_cpu_that_qemu_cannot_be_is_refused(guests, name, words):
    with pytest.raises(UsageError, match=words):
        guests.session(parse_target(name, Settings()), ONNXRUNTIME)


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.matrix)


@pytest.mark.parametrize(
    ("name", "has", "lacks"),
    [
        ("s390x:max,vxeh2=off", "VXE", "VXE2"),
        heavy("s390x:z15", "VXE2", ""),
        heavy("x86_64:Haswell", "AVX2", "AVX512F"),
        heavy("ppc64le", "VSX4", ""),
        heavy("ppc64le:power9", "VSX3", "VSX4"),
        heavy("riscv64", "RVV", ""),
        heavy("riscv64:rv64", "", "RVV"),
    ],
)
def test_the_features_that_a_guest_really_has_are_recorded(guests, name, has, lacks):
    guests.session(parse_target(name, Settings()), ONNXRUNTIME)
    features = guests.environments[f"onnxruntime@{name}"].get("cpu_features", "").split()
    assert {*has.split()} <= {*features} and lacks not in features


def test_a_small_block_that_is_used_again_gets_the_pattern(guests):
    image = guests.image(parse_target("s390x", Settings()), ONNXRUNTIME)
    channel = guests.engine.start(Launch(image, ["-c", SMALL_BLOCK], emulated=True))
    try:
        assert channel.take(2, float("inf")) == b"5a"
    finally:
        channel.close()
