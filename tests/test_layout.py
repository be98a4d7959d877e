"""Imports follow the order of the packages in docs/architecture.md, and have no cycles."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "minigcn").rglob("*.py")
}
ENTRY_POINTS = "minigcn", "minigcn.__main__"


def find_imports(module):
    """Yield the imports of `module`, including function-level ones but not TYPE_CHECKING ones."""
    nodes = [ast.parse(MODULES[module].read_text("utf-8"))]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            submodules = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in submodules)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes.extend(ast.iter_child_nodes(node))


def test_packages_import_only_from_lower_layers():
    section = (ROOT / "docs" / "architecture.md").read_text("utf-8").split("## ")[1]
    cells = re.findall(r"(?m)^\| (`.*?) \|", section)
    order = [package for cell in cells for package in re.findall(r"`(\w+)", cell)]
    assert set(order) == {module.split(".")[1] for module in MODULES if module not in ENTRY_POINTS}
    for module in MODULES.keys() - ENTRY_POINTS:
        package = module.split(".")[1]
        for imported in find_imports(module):
            if imported == "minigcn":
                assert package in ("methods", "operators", "cli"), module
            else:
                assert order.index(imported.split(".")[1]) <= order.index(package), (
                    module,
                    imported,
                )


def test_import_graph_is_acyclic():
    dependencies = {module: set(find_imports(module)) - {"minigcn", module} for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(dependencies).static_order())) == len(MODULES)
