"""Every code block of the documentation runs, and the references are complete."""

import inspect
import os
import pydoc
import re
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import minigcn
from minigcn.cli.arguments import TASKS, build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "export" / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def extract_code_blocks(page, language):
    return "\n".join(
        re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    )


@every_page
def test_code_blocks_run(page, tmp_path):
    assert set(re.findall(r"^```(\w+)", page.read_text("utf-8"), re.M)) <= {"python", "sh", "js"}
    python, shell = extract_code_blocks(page, "python"), extract_code_blocks(page, "sh")
    if re.search(r"onnx|minigcn demo", python + shell):
        pytest.importorskip("onnxruntime")
    if "import torch" in python:
        pytest.importorskip("torch_geometric", reason='needs the peers: pip install ".[bench]"')
    if "npm" in shell and not shutil.which("npm"):
        pytest.skip("needs Node.js and npm")
    for directory in "examples", "export":
        shutil.copytree(
            ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("node_modules")
        )
    # Of the README's two set-up commands, only the demo runs here. .ci/run runs both in full.
    shell = re.sub(r"(?m)^python3 -m venv .* && \.venv/bin/(pytest$)?", "", shell)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:  # a free port for the guide's server
        environment["PORT"] = str(listener.getsockname()[1])
    working_directory = tmp_path / "export" if page.parent.name == "export" else tmp_path
    for command in ["bash", "-ec", shell], [sys.executable, "-c", python]:
        process = subprocess.run(
            command, cwd=working_directory, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr


@every_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#: ]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert f"#-{anchor}\n" in target.read_text("utf-8").lower().replace(" ", "-")


def test_references_cover_every_flag_and_public_name():
    commands, api = (
        (ROOT / "docs" / name).read_text("utf-8") for name in ("commands.md", "api.md")
    )
    for command in build_parser()._subparsers._group_actions[0].choices.values():
        flags = {flag for action in command._actions for flag in action.option_strings} - {
            "-h",
            "--help",
        }
        assert {flag for flag in flags if f"`{flag}`" not in commands} == set()
    names = set(minigcn.__all__) - {"__version__"}
    assert {name for name in names if not re.search(rf"[`.]{name}\b", api)} == set()


def test_command_reference_matches_parser():
    page = runpy.run_path(str(ROOT / "docs" / "make_options.py"))["build_commands_page"]()
    assert page == (ROOT / "docs" / "commands.md").read_text("utf-8"), "run docs/make_options.py"


def test_option_descriptions_match_in_help_docs_and_cli():
    page = runpy.run_path(str(ROOT / "docs" / "make_options.py"))["build_page"]()
    assert page == (ROOT / "docs" / "options.md").read_text("utf-8"), "run docs/make_options.py"
    estimators = [getattr(minigcn, name) for name in TASKS.values()]
    for subject in *estimators, minigcn.read_tables:
        help_text = pydoc.render_doc(subject)
        assert "docs/" not in help_text
        for name in inspect.signature(subject).parameters:
            assert re.search(rf" {name}: (?!The default|For classifying)[A-Z]\w* ", help_text), name
            assert f"| `{name}` |" in page
    fit = " ".join(
        build_parser()._subparsers._group_actions[0].choices["fit"].format_help().split()
    )
    assert "minigcn fit --edges" in fit
    assert "the default is 64. It is 32 for ressage" in fit
