"""Mirrors and indexes that are slow, down, being updated or replayed, on servers made here."""

import shutil
import ssl
import zipfile
from dataclasses import replace

import pytest
import trustme
from mock_servers import new_key, publish, serving
from packaging.version import Version

from archdiff.harness.config import architectures
from archdiff.harness.config.addresses import without_credentials
from archdiff.harness.config.distributions import Pin
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import HarnessError, Unavailable, UsageError
from archdiff.harness.images import downloads, mirror, releases, wheels
from archdiff.harness.images.debian import Debian
from archdiff.harness.progress import Silent
from archdiff.harness.running import survey

S390X = architectures.find("s390x")
APP = {"app": "Depends: lib", "lib": ""}
BY_HASH = "Codename: forky\nAcquire-By-Hash: yes"
EXPIRED = "Codename: forky\nValid-Until: Sat, 01 Jan 2000 00:00:00 UTC"


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        server.key = new_key(tmp_path)
        server.settings = Settings(mirror=server.address, keyring=tmp_path / "key.gpg", cache=tmp_path)
        publish(tmp_path, server.key, APP, heading=BY_HASH, version="2+b1")
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that downloads would have slept."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds + 1e-9

    monkeypatch.setattr(downloads, "time", clock := Clock())
    return clock


def extract(settings, debian=None):
    (root := settings.cache / "root").mkdir(exist_ok=True)
    return (debian or Debian(settings, Silent())).extract(S390X, ["app"], root, lambda *unused: None)


def paths(server):
    return [request.path for request in server.asked]


def test_lists_are_asked_for_by_hash_and_a_plus_is_escaped(server):
    assert extract(server.settings) == {"app": "2+b1", "lib": "2+b1"}
    assert "/by-hash/SHA256/" in paths(server)[1] and "/pool/app_2%2Bb1_forky.deb" in paths(server)


@pytest.mark.parametrize("status", [403, 404])
def test_a_mirror_that_has_no_by_hash_after_all(server, status):
    server.answer = lambda path: (status, {}) if "by-hash" in path else None
    assert "app" in extract(server.settings)


def test_an_update_in_the_middle_of_a_run(server, tmp_path):
    debian = Debian(server.settings, Silent())
    debian.packages(S390X)
    (tmp_path / "pool/lib_2+b1_forky.deb").unlink()
    publish(tmp_path, server.key, {"app": "Depends: new-lib", "new-lib": ""}, heading=BY_HASH, version="3")
    assert extract(server.settings, debian) == {"app": "3", "new-lib": "3"}
    assert [each.headers["Cache-Control"] for each in server.asked if "InRelease" in each.path] == [None, "no-cache"]


def test_a_busy_mirror_is_waited_for_as_long_as_it_asks(server, waits):
    answers = [(429, {"Retry-After": "40"})]
    server.answer = lambda path: answers.pop() if answers else None
    assert "app" in extract(server.settings) and waits.now == pytest.approx(40, abs=0.1)


def test_a_download_that_breaks_off_is_begun_again(server):
    answers = [(200, {"Content-Length": "100"})]
    server.answer = lambda path: answers.pop() if answers and "app" in path else None
    assert "app" in extract(server.settings) and not answers


def test_a_mirror_that_stays_down_is_backed_off_from_and_is_not_an_absent_suite(server, waits):
    server.answer = lambda path: (503, {}) if "/sid/" in path else None
    with pytest.raises(HarnessError, match="HTTP status 503"):
        list(Debian(server.settings, Silent()).builds("app", S390X))
    assert waits.now > 10


@pytest.mark.parametrize("credentials", ["s3cret", "me:s3cret", "me:s3/cret", "me@example.org:s3cret"])
def test_a_token_is_sent_and_never_shown(server, credentials):
    settings = replace(server.settings, mirror=server.address.replace("//", f"//{credentials}@"), engine="docker")
    server.answer = lambda path: (401, {})
    with pytest.raises(HarnessError, match=server.address) as failure:
        extract(settings)
    with pytest.raises(UsageError) as typo:
        replace(settings, mirror=f"{settings.mirror} main")
    assert "cret" not in f"{failure.value} {failure.value.__cause__} {typo.value} {survey.machine(settings)}"
    assert server.asked[0].headers["Authorization"].startswith("Basic ")


def test_an_at_sign_in_a_path_is_no_token():
    assert without_credentials("http://host:81/@scope/name") == "http://host:81/@scope/name"


def test_an_expired_release_file_counts_only_over_https_or_from_a_named_mirror(server, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    assert mirror.default_address().startswith("https://")

    def by_default(address):
        monkeypatch.setattr(mirror, "default_address", lambda: address)
        return extract(replace(server.settings, mirror=None))

    without_tls = server.address.replace("http:", "https:")
    assert "app" in by_default(without_tls)
    publish(tmp_path, server.key, APP, heading=EXPIRED)
    assert "app" in extract(server.settings)
    with pytest.raises(HarnessError, match="only over plain HTTP"):
        by_default(without_tls)
    with serving(tmp_path, tls) as secure:
        assert "app" in by_default(secure.address)
        secure.answer = lambda path: (302, {"Location": server.address + path})
        with pytest.raises(HarnessError, match="only over plain HTTP"):
            by_default(secure.address)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """It has h5py 1.0, and 2.0 as a yanked release."""
    (project := tmp_path / "simple/h5py").mkdir(parents=True)
    for version in ("1.0", "2.0"):
        with zipfile.ZipFile(project / f"h5py-{version}-py3-none-any.whl", "w") as wheel:
            info = f"h5py-{version}.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: h5py\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    links = '<a href="h5py-1.0-py3-none-any.whl">1</a><a href="h5py-2.0-py3-none-any.whl" data-yanked="oops">2</a>'
    (project / "index.html").write_text(f"<!DOCTYPE html>{links}")
    shutil.copytree(tmp_path / "simple", tmp_path / "extra")
    with serving(tmp_path) as server:
        variables = {"INDEX_URL": f"{server.address.replace('//', '//s3cret@')}/simple", "RETRIES": "0", "QUIET": "1"}
        for name, value in (variables | {"CONFIG_FILE": "/dev/null", "FIND_LINKS": "", "EXTRA_INDEX_URL": ""}).items():
            monkeypatch.setenv(f"PIP_{name}", value)
        wheels.listing.cache_clear()
        yield server
    wheels.listing.cache_clear()


def python_for(version):
    return releases.python_for(Pin.of("h5py", version), S390X, [releases.OWN_PYTHON])


def test_a_quiet_pip_lists_releases_and_a_yanked_one_can_be_named(index):
    assert wheels.versions("h5py", (wheels.ONLY_WHEELS,)) == {Version("1.0")}
    assert python_for("2.0") == releases.OWN_PYTHON


@pytest.mark.parametrize("status", [403, 503])
def test_an_index_that_is_down_is_not_a_release_that_is_absent(index, tmp_path, status):
    index.answer = lambda path: (status, {})
    with pytest.raises(HarnessError, match=f"Cannot list the releases of h5py.*{status}") as failure:
        python_for("1.0")
    assert "s3cret" not in str(failure.value)
    with pytest.raises(HarnessError, match="Check the network"):  # Unavailable would make bisect skip the release
        wheels.install(["h5py==1.0"], tmp_path / "root", [], lambda *unused: None, "any")


def test_part_of_a_list_does_not_pass_for_the_whole(index, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.address}/extra")
    index.answer = lambda path: (503, {}) if path.startswith("/simple") else None
    with pytest.raises(HarnessError, match="503"):
        wheels.versions("h5py", ())
    index.answer = lambda path: (404, {}) if path.startswith("/simple") else None
    with pytest.raises(Unavailable, match="No wheel fits"):
        wheels.install(["h5py==3.0"], tmp_path / "root", [], lambda *unused: None, "any")
