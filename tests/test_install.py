"""The installed package, run outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_runs_from_installed_package(source, tmp_path):
    pytest.importorskip("onnxruntime")

    def run_command(*command, **options):
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True, **options
        ).stdout

    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(package).namelist()
        assert "minigcn/py.typed" in names
        assert all(name.startswith("minigcn") for name in names)
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs git and a clone")
    site = tmp_path / "site"
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package)
    # -S disables the editable install, so only dependencies come from this environment.
    python_path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    environment = os.environ | {"PYTHONPATH": python_path}
    assert str(site) in run_command(
        sys.executable, "-S", "-c", "import minigcn; print(minigcn.__file__)", env=environment
    )
    assert "onnxruntime and NumPy agree" in run_command(
        sys.executable, "-S", site / "bin" / "minigcn", "demo", env=environment
    )
