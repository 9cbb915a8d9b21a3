"""`archdiff images save` and `load`."""

import gzip
from dataclasses import replace

import pytest

from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import parse_targets
from archdiff.harness.errors import UsageError
from archdiff.harness.images import cache, transfer
from archdiff.harness.progress import Silent
from archdiff.harness.running import upkeep


@pytest.fixture
def here(tmp_path):
    for arch in ("s390x", "riscv64", None):

        def fill(root, arch=arch):
            (root / "empty").mkdir()
            (root / "program").write_bytes(b"sound contents")
            (root / "program").chmod(0o755)
            (root / "link").symlink_to("program")
            return {"arch": arch} if arch else {}

        cache.ensure(tmp_path / "here/images" / (arch or "qemu"), fill, Silent())
    return Settings(cache=tmp_path / "here")


def save(settings, path, *archs):
    list(upkeep.save(settings, parse_targets(archs, settings), path))
    return path


def load(path, **settings):
    return list(transfer.load(path, Settings(cache=path.parent / "there", **settings), Silent()))


def test_images_arrive_as_they_were(here, tmp_path):
    archive = save(here, tmp_path / "images.tar.gz", "s390x")
    assert load(archive) == ["Loaded qemu", "Loaded s390x"]
    entry = cache.read(tmp_path / "there/images/s390x")
    assert entry.facts == cache.read(tmp_path / "here/images/s390x").facts
    assert (entry.root / "link").is_symlink() and (entry.root / "link").stat().st_mode & 0o100
    assert (entry.root / "empty").is_dir()
    assert [line.split()[0] for line in load(save(here, archive))] == ["Kept", "Loaded", "Kept"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"text",
        lambda data: gzip.compress(gzip.decompress(data).replace(b"sound", b"wrong")),
    ],
)
def test_nothing_of_a_damaged_archive_is_loaded(here, tmp_path, damage):
    archive = save(here, tmp_path / "images.tar.gz")
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(UsageError, match="damaged"):
        load(archive)
    assert not [path for path in (tmp_path / "there/images").iterdir() if path.is_dir()]


def test_images_that_no_run_would_find_are_refused(here, tmp_path):
    archive = save(replace(here, mirror="http://me:secret@mirror.invalid"), tmp_path / "images.tar.gz")
    assert b"secret" not in gzip.decompress(archive.read_bytes())
    with pytest.raises(UsageError, match="another mirror"):
        load(archive)
    with pytest.raises(UsageError, match="ARCHDIFF_SUITE"):
        load(archive, suite="sid")


def test_saving_replaces_no_other_file_and_needs_the_image(here, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(UsageError, match="Name another file"):
        save(here, tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
    with pytest.raises(UsageError, match="images build --arch ppc64le"):
        save(here, tmp_path / "images.tar.gz", "ppc64le")
