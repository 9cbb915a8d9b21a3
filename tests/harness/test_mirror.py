"""Debian's packages without apt: signatures, checksums, dependencies and unpacking, on a mirror made here."""

import io
import tarfile
from dataclasses import replace

import pysequoia
import pytest
from mock_servers import LIST, deb, new_key, publish, tar

from archdiff.harness.config import architectures
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.images import mirror as mirror_module
from archdiff.harness.images.archives import Unpacker
from archdiff.harness.images.debian import Debian
from archdiff.harness.progress import Silent

S390X = architectures.find("s390x")
PACKAGES = {
    "app": "Depends: other-blas | blas.so, libc (>= 2), fast-blas:any\nPre-Depends: absent | shell",
    "other-blas": "Provides: blas.so",
    "fast-blas": "Provides: blas.so",
    "libc": "Depends: app",
    "dash": "Provides: shell (= 1)",
    "too-new": "Depends: libc (>> 2)",
}


def make_mirror(folder, heading=""):
    """Returns settings that name it and its key."""
    publish(folder, new_key(folder), PACKAGES, heading=heading)
    return Settings(mirror=f"copy://{folder}", keyring=folder / "key.gpg")


def extract(settings, name="app"):
    root = settings.cache / "root"
    return Debian(settings, Silent()).extract(S390X, [name], root, lambda *unused: None)


@pytest.fixture
def settings(tmp_path):
    return replace(make_mirror(tmp_path), cache=tmp_path)


def test_dependencies_are_followed_and_a_choice_adds_nothing_needless(settings, tmp_path):
    assert extract(settings) == dict.fromkeys(("app", "dash", "fast-blas", "libc"), "2")
    assert (tmp_path / "root/usr/lib/dash").read_bytes() == b"dash"


@pytest.mark.parametrize(("name", "lacking"), [("absent", "no absent"), ("too-new", "no libc >> 2")])
def test_what_cannot_be_installed(settings, name, lacking):
    with pytest.raises(Unavailable, match=lacking):
        extract(settings, name)


@pytest.mark.parametrize("name", ["pool/libc_2_forky.deb", f"dists/forky/{LIST}"])
def test_a_changed_file_is_refused(settings, tmp_path, name):
    (tmp_path / name).write_bytes(deb({"./usr/lib/libc": b"changed"}))
    with pytest.raises(HarnessError, match="checksum is not the signed one"):
        extract(settings)
    assert not (tmp_path / "root/usr/lib/libc").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda signed: signed.replace(b"Codename: forky", b"Codename: forky\nLabel: changed"),
        lambda signed: signed.partition(b"\n\n")[2].partition(b"-----BEGIN")[0],
    ],
)
def test_a_changed_or_unsigned_release_file_is_refused(settings, tmp_path, change):
    path = tmp_path / "dists/forky/InRelease"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(HarnessError, match="signature is not trusted"):
        extract(settings)


def test_another_key_is_refused(settings, tmp_path):
    with pytest.raises(HarnessError, match="signature is not trusted"):
        extract(replace(settings, keyring=make_mirror(tmp_path / "other").keyring))


def test_the_mirrors_own_keyring_counts_only_with_a_known_fingerprint(settings, monkeypatch):
    with pytest.raises(HarnessError, match=r"signature is not trusted.*ARCHDIFF_KEYRING"):
        extract(replace(settings, keyring=None))
    monkeypatch.setattr(mirror_module, "DEBIANS_KEYS", [pysequoia.Cert.from_file(str(settings.keyring)).fingerprint])
    assert "app" in extract(replace(settings, keyring=None))


def test_another_suites_release_file_is_refused(tmp_path):
    with pytest.raises(HarnessError, match="signed as buster"):
        extract(replace(make_mirror(tmp_path, "Codename: buster"), cache=tmp_path))


def test_an_expired_release_file(tmp_path, capsys):
    settings = make_mirror(tmp_path, "Codename: forky\nValid-Until: Sat, 01 Jan 2000 00:00:00 UTC")
    with pytest.raises(HarnessError, match="allow_expired is false"):
        extract(replace(settings, cache=tmp_path, allow_expired=False))
    assert "app" in extract(replace(settings, cache=tmp_path))
    assert "expired" in capsys.readouterr().err


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    def unpack(members):
        unpacker = Unpacker(tmp_path / "root")
        unpacker.add(tarfile.open(fileobj=io.BytesIO(tar(members))))  # noqa: SIM115
        unpacker.finish()

    with pytest.raises(tarfile.TarError, match="leads out"):
        unpack({"../outside": b""})
    unpack({"link": str(tmp_path), "link/outside": b"", "link/second": "x"})
    assert [path.name for path in tmp_path.iterdir()] == ["root"]
