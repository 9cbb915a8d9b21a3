"""The wheel, in a project that has its own `harness` and `cases`."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from toolkit import REPO, run_pytest

PACKAGES = ("harness", "generators", "cases", "reports")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = folder / "source"
    for name in PACKAGES:
        shutil.copytree(REPO / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPO / name, source)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, source], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_has_every_file_and_claims_one_name(site):
    files = (path for name in PACKAGES for path in (site.parent / "source" / name).rglob("*") if path.is_file())
    relative = [path.relative_to(site.parent / "source") for path in files if "namespace" not in path.parts]
    assert [path for path in relative if not (site / "archdiff" / path).exists()] == []
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"archdiff"}


def test_the_wheel_is_small(site):
    assert next(site.parent.glob("*.whl")).stat().st_size < 3_000_000


def test_the_packaged_suite_leaves_the_projects_packages_alone(site, tmp_path):
    for name in ("harness", "cases"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("MINE = True")
    (tmp_path / "cases/test_mine.py").write_text(
        "import archdiff.cases, cases, harness\n"
        f"def test_mine(): assert cases.MINE and harness.MINE and archdiff.cases.__file__.startswith({str(site)!r})"
    )
    options = ["--arch=native", "--runtime=onnxruntime", "--family=empty-scale", "--examples=2", "-k", "not test_case"]
    ran = run_pytest(tmp_path, "--pyargs", "archdiff.cases", "cases", *options, env={"PYTHONPATH": str(site)})
    assert ran.status == 0 and "2 passed" in ran.output, ran.output
