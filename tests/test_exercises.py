"""The tutorial's checks accept the solutions, and reject the stubs."""

import runpy
from pathlib import Path

import pytest

DIRECTORY = Path(__file__).parents[1] / "examples" / "exercises"
run_checks = runpy.run_path(str(DIRECTORY / "check.py"))["run_checks"]


@pytest.mark.parametrize(("name", "passes"), [("solutions.py", True), ("stubs.py", False)])
def test_checks_accept_only_solutions(name, passes):
    assert run_checks(DIRECTORY / name) == [passes] * 4


def test_stub_has_exactly_one_gradient_bug(tmp_path):
    code = (DIRECTORY / "stubs.py").read_text("utf-8").replace("roll(dy, 1", "roll(dy, -1")
    (tmp_path / "corrected.py").write_text(code, "utf-8")
    assert run_checks(tmp_path / "corrected.py") == [False, False, False, True]
