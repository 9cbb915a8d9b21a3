"""The files that users type: settings and known findings."""

from dataclasses import replace

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from toolkit import chain

from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import parse_target, parse_targets
from archdiff.harness.errors import UsageError
from archdiff.harness.triage.entries import accept, read_entries
from archdiff.harness.triage.known import Index, KnownFindings
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.results import Cell, Finding

QUICK = settings(derandomize=True, max_examples=50, deadline=None, database=None)
SETTINGS = 'suite = "trixie"\nallow_expired = false\n[targets.lab]\narch = "s390x"\ncommand = "ssh lab"\n'
KNOWN = 'version = 1\n[[finding]]\nid = "00c0ffee"\nruntime = "opencv"\nversions = "4.10"\nreason = "1"\n'
FINDING = Finding("00c0ffee", "mismatch", "byte-order", ["Conv"], arch="s390x", runtime="opencv", version="4.10.0")
SAVED_AS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "capitals": lambda text: text.upper().replace("FALSE", "false").replace("SSH LAB", "ssh lab").encode(),
}


def entry_for(path, finding):
    return next(Index(read_entries(path)).candidates(Sighting(finding, chain("Abs"), None)), None)


def loaded(folder, text):
    (folder / "archdiff.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(folder=folder)


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_files_read_the_same_however_they_were_saved(tmp_path, saved):
    read = loaded(tmp_path, saved(SETTINGS))
    target = parse_target("Lab", read)
    assert (read.suite, read.allow_expired) == ("trixie", False)
    assert (target.arch.name, target.build.command) == ("s390x", ("ssh", "lab"))
    (tmp_path / "known.toml").write_bytes(saved(KNOWN))
    assert entry_for(tmp_path / "known.toml", FINDING)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('miror = "x"', "'miror'. Did you mean 'mirror'"),
        ('[targets.a]\narch = "s390x"\nweels = []', "target a: Unknown key 'weels'"),
        ('timeout = "soon"', "timeout must be a number"),
        ("timeout = 0", "more than 0"),
        ("version = 2\nfuture = 1", "Upgrade archdiff"),
        ("suite = ", "not valid TOML"),
        ('suite = "a"\nSuite = "b"', "given twice"),
        ('[targets.a]\narch = "s390x"\nimage = "i"\nrootfs = "r"', "exclude each other"),
    ],
)
def test_mistakes_are_named(tmp_path, text, said):
    with pytest.raises(UsageError, match=said):
        loaded(tmp_path, text)


def test_variables_win_over_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHDIFF_SUITE", "sid")
    assert loaded(tmp_path, SETTINGS).suite == "sid"


@QUICK
@given(st.lists(st.text(), min_size=1, max_size=3), st.floats(0.1, 1e6))
def test_settings_round_trip(tmp_path_factory, command, timeout):
    document = {"timeout": timeout, "targets": {"a": {"arch": "arm64", "command": command}}}
    read = loaded(tmp_path_factory.mktemp("settings"), tomli_w.dumps(document))
    assert (read.timeout, list(parse_target("a", read).build.command)) == (timeout, command)


def test_architectures_by_any_spelling():
    targets = parse_targets(
        ["AMD64, linux/arm64", "ppc64el,armhf,linux/arm/v7,s390x:max,vx=off,native"], load_settings()
    )
    assert [each.name for each in targets] == ["x86_64", "aarch64", "ppc64le", "armv7", "s390x:max,vx=off", "native"]


def test_a_control_is_not_emulated():
    for name in ("s390x", "x86_64:Haswell", "aarch64:max"):
        assert not parse_target(name, load_settings()).control.is_emulated


@QUICK
@given(st.text(min_size=1).filter(str.strip))
def test_an_accepted_reason_comes_back_and_the_file_keeps_its_text(tmp_path_factory, reason):
    path = tmp_path_factory.mktemp("known") / "known.toml"
    path.write_text(f"# mine\n{KNOWN}")
    other = replace(FINDING, id="12345678")
    assert accept([(other, None)], reason, path) == [True] != accept([(other, None)], reason, path)
    assert path.read_text().startswith(f"# mine\n{KNOWN}".replace("version = 1", "version = 2"))
    assert entry_for(path, other).reason == reason.strip()


def test_a_known_finding_is_bound_to_its_id_runtime_and_version(tmp_path):
    (tmp_path / "known.toml").write_text(KNOWN)
    known = KnownFindings(read_entries(tmp_path / "known.toml"))
    for change in (
        {"version": "4.11.0"},
        {"version": "4.1.0"},
        {"version": ""},
        {"id": "00c0ffef"},
        {"runtime": "tvm"},
    ):
        assert entry_for(tmp_path / "known.toml", replace(FINDING, **change)) is None
    ran = [Cell("random", arch="s390x", runtime="opencv", version="4.10.0")]
    assert [each.id for each in known.unseen(ran, seen=(), replayed=())] == ["00c0ffee"]
    assert not known.unseen(ran, seen=["00c0ffee"], replayed=())
    assert not known.unseen([replace(ran[0], version="4.11.0")], seen=(), replayed=())


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [('reason = "1"', "", "reason is missing"), ("00c0ffee", "*", "no finding's id"), ("runtime", "runtme", "runtme")],
)
def test_a_known_finding_must_be_narrow_and_explained(tmp_path, old, new, said):
    (tmp_path / "known.toml").write_text(KNOWN.replace(old, new))
    with pytest.raises(UsageError, match=said):
        read_entries(tmp_path / "known.toml")
