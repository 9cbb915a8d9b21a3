"""archdiff exec and archdiff test. Most suites run without QEMU, under which pytest takes seconds to start."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
from toolkit import alive, archdiff, containers_of, descendants, eventually, finish, run_pytest, start

from archdiff.harness.models.tolerance import Bar
from archdiff.harness.suites.arrays import judge_arrays
from archdiff.harness.suites.pairing import counterparts, shares
from archdiff.harness.suites.runner import arrays_in

SETTINGS = '[targets.odd]\narch = "native"\ncontrol = "native"\nenv = { ODD = "1" }\n'
HEAD = "import ctypes, os, sys, time, pytest\nODD = 'ODD' in os.environ or sys.byteorder == 'big'\n"
EVERY_ENDING = """
def test_passes(): pass
def test_fails_on_both(): import not_installed
def test_fails():
    print("printed", ODD)
    assert not ODD
def test_crashes():
    os.write(2, b"last words")
    if ODD: ctypes.string_at(1)
def test_hangs():
    while ODD: time.sleep(0.1)
@pytest.mark.skipif(ODD, reason="not here")
def test_skips(): pass
@pytest.mark.xfail
def test_xfails(): assert 0
@pytest.mark.parametrize("order", [ODD])
def test_named_by_its_side(order): pass
"""
ONLY_PYTEST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    return folder


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEAD + text)


def on_odd(folder, *arguments):
    """An image of this machine's architecture, told from its control by a variable."""
    (folder / "archdiff.toml").write_text(SETTINGS)
    return archdiff(folder, "test", "--arch=odd", *arguments, env=ONLY_PYTEST)


def endings(ran):
    return {row["test"].rpartition("::")[2]: (row["outcome"], row["on_control"]) for row in ran.report["tests"]}


def row_of(ran, name):
    return next(row for row in ran.report["tests"] if row["test"].endswith(name))


def execute(folder, *arguments, **options):
    argv = [sys.executable, "-m", "archdiff", "exec", *map(str, arguments)]
    return subprocess.run(argv, cwd=folder, capture_output=True, timeout=1500, **{"input": b"", **options})


@pytest.mark.guest
def test_only_differences_fail_and_a_crash_or_hang_ends_one_test(project):
    write(project, test_it=EVERY_ENDING)
    ran = on_odd(project, "--timeout=3")
    assert ran.status == 1, ran.output
    assert endings(ran) == {
        "test_passes": ("passed", "passed"),
        "test_fails_on_both": ("failed", "failed"),
        "test_fails": ("failed", "passed"),
        "test_crashes": ("crashed", "passed"),
        "test_hangs": ("timeout", "passed"),
        "test_skips": ("skipped", "passed"),
        "test_xfails": ("skipped", "skipped"),
        "test_named_by_its_side[True]": ("passed", "passed"),
    }
    failed, crash, hang = (row_of(ran, name) for name in ("test_fails", "test_crashes", "test_hangs"))
    assert "printed True" in failed["output"] and failed["control_output"] == "printed False"
    assert all(words in crash["output"] for words in ("last words", "in test_crashes", "Native stack", "SIGSEGV"))
    assert "in test_hangs" in hang["output"]
    assert "1 test could run on neither side: ModuleNotFoundError" in ran.output

    chosen = ["--", "-k", "fails or passes", "-x", "--strict-config", "-p", "no:cacheprovider"]
    known = on_odd(project, "--baseline=archdiff-report", "--jobs=2", *chosen)
    assert (known.status, len(known.report["tests"]), row_of(known, "test_fails")["known"]) == (0, 4, True), (
        known.output
    )
    stopped = on_odd(project, *chosen)
    assert (stopped.status, list(endings(stopped))) == (1, ["test_passes", "test_fails_on_both", "test_fails"])


@pytest.mark.matrix
def test_what_one_side_cannot_collect(project):
    write(
        project,
        deep__conftest="if ODD: os.abort()",
        deep__test_a="def test_under_a_crash(): pass",
        test_b="assert not ODD, 'at import'\ndef test_in_a_bad_file(): pass",
        test_c="import not_installed",
        test_d="def test_fine(): pass",
    )
    ran = on_odd(project, "--", "test_b.py::test_in_a_bad_file", "test_c.py", "test_d.py")
    assert endings(ran) == {"test_in_a_bad_file": ("failed", "passed"), "test_fine": ("passed", "passed")}, ran.output
    assert "at import" in ran.output and "Neither side could collect test_c.py: ModuleNotFoundError" in ran.output
    ran = on_odd(project)
    assert endings(ran)["test_under_a_crash"] == ("crashed", "passed") and endings(ran)["test_fine"][0] == "passed"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [(["-k", "nothing"], 3, "selected no test"), (["-k", "skips"], 3, "No test ran"), (["no.py"], 2, "not found")],
)
def test_a_suite_in_which_nothing_ran_is_no_pass(project, arguments, status, said):
    write(project, test_it="def test_skips(): pytest.skip()")
    ran = archdiff(project, "test", "--arch=native", "--", *arguments, env=ONLY_PYTEST)
    assert ran.status == status and said in ran.output, ran.output


def test_namesakes_outside_the_root_folder_both_run(project, tmp_path):
    write(tmp_path, installed__a_test="def test_it(): pass", installed__b_test="def test_it(): assert 0")
    env = {**ONLY_PYTEST, "PYTHONPATH": str(tmp_path / "installed")}
    ran = archdiff(project, "test", "--arch=native", "--", "--pyargs", "a_test", "b_test", env=env)
    assert [row["outcome"] for row in ran.report["tests"]] == ["passed", "failed"], ran.output


@pytest.mark.guest
def test_arrays_come_back_from_either_engine(project, engine):
    arch = "s390x" if engine == "qemu" else "x86_64"  # pytest and numpy take seconds to start under QEMU
    write(
        project,
        test_it="import array\n"
        "def test_alike(archdiff_compare): archdiff_compare({'p': [0.5, 2.0]}, 'out')\n"
        "def test_raw(archdiff_compare): archdiff_compare(list(array.array('i', b'\\1\\0\\0\\0')))\n",
    )
    ran = archdiff(project, "test", f"--arch={arch}", f"--engine={engine}")
    assert "out['p']: float64[2] agrees" in row_of(ran, "test_alike")["output"], ran.output
    assert (ran.status, "expected 1, got 16777216" in ran.output) == ((1, True) if arch == "s390x" else (0, False))


@pytest.mark.matrix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_suite_leaves_nothing_running(project, engine, number):
    write(project, test_it="def test_it():\n    os.system('touch ready; sleep 600')")
    process = start("archdiff", project, "test", "--arch=x86_64", f"--engine={engine}")
    eventually((project / "ready").exists)
    started = descendants(process.pid)
    process.send_signal(number)
    assert finish(process, project).status == (3 if number == signal.SIGINT else -number)
    eventually(lambda: not any(map(alive, started)) and (engine == "qemu" or not containers_of(process.pid)), 30)


@pytest.mark.guest
def test_exec_passes_streams_and_status_and_keeps_children_on_the_target(project, engine):
    (project / "a script").write_text("#!/usr/bin/env sh\nuname -m\n")
    (project / "a script").chmod(0o755)
    shutil.copy("/bin/true", project / "hosts")
    line = """cat; pwd; './a script' | cat; env -i /bin/sh -c 'uname -m'; ./hosts || echo refused
              test -e /usr/lib/x86_64-linux-gnu || echo unseen; echo made > file; echo "$GIVEN" >&2; exit 7"""
    env = {**os.environ, "GIVEN": "a b"}
    ran = execute(project, "--arch=s390x", f"--engine={engine}", "--", "sh", "-c", line, input=b"\xff\0\n", env=env)
    assert ran.stdout == b"\xff\0\n" + f"{project}\ns390x\ns390x\nrefused\nunseen\n".encode(), ran.stderr
    assert (ran.returncode, ran.stderr.endswith(b"a b\n"), (project / "file").read_text()) == (7, True, "made\n")


@pytest.mark.guest
def test_exec_forwards_signals_and_leaves_nothing_running(project, engine):
    line = "trap 'exit 9' TERM; sleep 600 & touch ready; wait"
    process = start("archdiff", project, "exec", "--arch=x86_64", f"--engine={engine}", "sh", "-c", line)
    eventually((project / "ready").exists)
    started = descendants(process.pid)
    process.send_signal(signal.SIGTERM)
    assert finish(process, project).status == 9
    eventually(lambda: not any(map(alive, started)), 30)


@pytest.mark.guest
def test_exec_ends_when_nobody_reads_on(project, engine):
    process = start("archdiff", project, "exec", "--arch=x86_64", f"--engine={engine}", "yes")
    eventually(lambda: process.stdout.readline() == "y\n")
    process.stdout.close()
    assert process.wait(120) == 128 + signal.SIGPIPE


@pytest.mark.guest
def test_exec_gives_a_shell_on_a_terminal(project, engine):
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "archdiff", "exec", "--arch=x86_64", f"--engine={engine}"]
    with subprocess.Popen(argv, cwd=project, preexec_fn=lambda: os.login_tty(theirs), pass_fds=[theirs]) as process:
        os.write(ours, b"test -t 0 && test -t 1 && exit 5\nexit 1\n")
        assert process.wait(1500) == 5


@pytest.mark.guest
def test_system_calls_that_proot_does_not_translate_are_refused(project):
    openat2 = "import ctypes as c; print(c.CDLL(None).syscall(437, -100, b'/etc/passwd', bytes(24), c.c_long(24)))"
    assert execute(project, "--arch=x86_64", "python", "-c", openat2).stdout == b"-1\n"
    missing = execute(project, "--arch=x86_64", "gcc")
    assert missing.returncode == 127 and b"no program gcc" in missing.stderr


def wheel(folder, name, tag, requires=""):
    with zipfile.ZipFile(folder / f"{name}-1.0-{tag}.whl", "w") as archive:
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{name}.py", "import os\ndef main(): print(os.uname().machine)")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requires}")
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        archive.writestr(f"{info}/RECORD", "")


@pytest.mark.matrix
def test_with_requirements(project):
    wheel(project, "pure", "py3-none-any", "Requires-Dist: numpy\n")
    wheel(project, "xgboost", "py3-none-manylinux_2_28_x86_64")
    wheel(project, "needy", "py3-none-any", "Requires-Dist: xgboost\n")
    (project / "requirements.txt").write_bytes(b"\xef\xbb\xbf-f .\r\npure==1.0  # a comment\r\n")
    env = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": project.as_uri()}
    ran = execute(project, "--arch=s390x", "--with=requirements.txt", "--", "pure", env=env)
    assert ran.stdout == b"s390x\n", ran.stderr
    for asked in ("xgboost", "needy"):
        ran = execute(project, "--arch=s390x", f"--with={asked}", "--", "true", env=env)
        assert ran.returncode == 2 and b"has compiled code" in ran.stderr and b"--with python3-xgboost" in ran.stderr


@pytest.mark.matrix
def test_with_a_project_that_has_compiled_code(project):
    (project / "e.c").write_text("int e;")
    setup = 'from setuptools import *; setup(name="mine", version="1", ext_modules=[Extension("e", ["e.c"])])'
    (project / "setup.py").write_text(setup)
    for asked, said in ((".", b"mine 1 has compiled code"), ("numpy<2", b"allow that version")):
        ran = execute(project, "--arch=s390x", f"--with={asked}", "true")
        assert ran.returncode == 2 and said in ran.stderr, ran.stderr


@pytest.mark.matrix
def test_with_the_project_follows_its_edits(project):
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\ndependencies = ["docopt"]\n')
    (project / "src").mkdir()
    for text in ("first", "second"):
        (project / "src/mine.py").write_text(f"import docopt; print({text!r})")
        ran = execute(
            project, "--arch=s390x", "--with=.", "--with=deb:file", "sh", "-c", "file -v >&2 && python -m mine"
        )
        assert ran.stdout == f"{text}\n".encode(), ran.stderr
    assert sorted(path.name for path in project.rglob("*")) == ["mine.py", "pyproject.toml", "src"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["test", "--arch=wasm32"], "no shell and no Python"),
        (["exec", "--arch=s390x,aarch64", "true"], "Name one architecture"),
        (["test", "--arch=s390x", "-x"], "Put -- before"),
        (["exec", "--arch=s390x", "--with=./nothing", "true"], "no such file"),
    ],
)
def test_bad_usage(project, arguments, said):
    ran = archdiff(project, *arguments)
    assert ran.status == 2 and said in ran.output, ran.output


def test_under_pytest_ordinary_tests_say_where_they_ran(project):
    write(project, test_it="def test_it(archdiff_compare): archdiff_compare([1])")
    ran = run_pytest(project, "--arch=s390x", "--engine=qemu")
    for said in ("1 passed on the host", "not on s390x", "archdiff test --arch s390x", "has compared nothing here"):
        assert said in ran.output, ran.output


def handed(folder, value, **bounds):
    for name, array, dtype in arrays_in(value, "x"):
        np.save(file := folder / f"{len(list(folder.iterdir()))}.npy", array)
        yield {"name": name, "file": file, "dtype": dtype, "rtol": None, "atol": None, **bounds}


ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("here", "there", "bounds", "agree", "said"),
    [
        (ONES.astype(">f4"), ONES, {}, True, "agrees"),
        (ONES * 1.0005, ONES, {}, True, "largest error is 0.0005"),
        (ONES * 1.002, ONES, {}, False, "3 of 3 elements differ"),
        (ONES * 1.002, ONES, {"rtol": 0.01}, True, "agrees"),
        (ONES * np.nan, ONES, {}, False, "got nan"),
        (ONES.byteswap(), ONES, {}, False, "bytes reversed"),
        (ONES[:2], ONES, {}, False, "shape"),
        (np.int32(3), np.int64(3), {}, True, "equal"),
        (1001, 1000, {}, False, "expected 1000"),
        (0.5, 0.5, {}, True, "float64[]"),
        (np.array(["a"], object), ["b"], {}, False, "differ"),
        ((ONES * 1.008).astype(ml_dtypes.bfloat16), ONES.astype(ml_dtypes.bfloat16), {}, True, "bfloat16[3]"),
        ([ONES], [ONES, ONES], {}, False, "on the control x[0], x[1]"),
    ],
)
def test_arrays_are_held_to_the_bounds_of_check(tmp_path, here, there, bounds, agree, said):
    verdict, text = judge_arrays(*(list(handed(tmp_path, each, **bounds)) for each in (here, there)), Bar())
    assert verdict == agree and said in text, text


def test_ids_pair_up_by_name_and_then_by_order():
    ours, theirs = ["a::t[>f4]", "a::t[i1]", "a::u[1]", "a::u[2]"], ["a::t[i1]", "a::t[<f4]", "a::u[3]"]
    assert counterparts(ours, theirs) == {"a::t[i1]": "a::t[i1]", "a::t[>f4]": "a::t[<f4]"}


def test_jobs_keep_a_file_together_unless_it_is_large():
    assert shares(["a::1", "a::2", "b::1", "c::1"], 2) == [["a::1", "a::2"], ["b::1", "c::1"]]
    assert shares(["a::1", "a::2", "a::3"], 2) == [["a::1", "a::2"], ["a::3"]]
