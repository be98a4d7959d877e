import os
import re
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, Phase, settings

import minigcn
from benchmarks.workloads import DATA_DIRECTORY

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if not find_spec("onnxruntime"):  # these files test only exports, and import it at the top
    collect_ignore = [
        f"test_{name}.py"
        for name in ("cuda", "lowering", "onnx", "portable", "raw_rows", "runtime", "wide_export")
    ]

# CI runs a few fixed examples. HYPOTHESIS_PROFILE=deep runs more, with new random seeds,
# and shrinks failures.
common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile(
    "quick", max_examples=20, derandomize=True, phases=[Phase.explicit, Phase.generate], **common
)
settings.register_profile("deep", max_examples=150, derandomize=False, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _reset_seed():
    minigcn.manual_seed(0)


@pytest.fixture(scope="session")
def data_directory():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("needs the public datasets: set MINIGCN_DATA, as docs/benchmarks.md says")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def temp_directory(tmp_path_factory):
    """A temporary directory for Hypothesis tests, which cannot use function-scoped fixtures."""
    return tmp_path_factory.mktemp("files")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Without onnxruntime, as on Python 3.15, run a test up to its first export and then skip."""
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if '".[onnx]"' in str(error):
            pytest.importorskip("onnxruntime")
        raise


def fail_unexpected_skip(report):
    """Fail a skipped test or file unless its reason matches the regex in MINIGCN_ALLOWED_SKIPS."""
    pattern = os.environ.get("MINIGCN_ALLOWED_SKIPS", "")
    if report.skipped and not re.search(pattern, report.longrepr[2]):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_unexpected_skip((yield))
