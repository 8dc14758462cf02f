"""Imports go one way. Those inside functions, and those for type checking, count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["extraction", "rewards", "data", "model", "generation", "evaluation", "training", "report", "cli"]


def import_graph():
    files = {
        ".".join(["eros", *path.relative_to(ROOT).with_suffix("").parts]).replace("eros.eros", "eros"): path
        for folder in ("eros", "extraction", "rewards")
        for path in (ROOT / folder).rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}
    graph = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & set(files)
            elif isinstance(node, ast.ImportFrom) and node.module in files:
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {module if module in files else node.module for module in inner}
    return graph


def test_there_is_no_import_cycle():
    graph = import_graph()
    assert "eros.generation.loop" in graph["eros.generation.faithful"]
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # It raises CycleError.


def test_no_package_imports_a_higher_one():
    def layer(module):
        package = f"{module}..".split(".")[1]
        return LAYERS.index(package) if package in LAYERS else None

    upward = [
        (module, imported)
        for module, imports in import_graph().items()
        for imported in imports
        if layer(module) is not None
        # `extraction` and `rewards` do not even import the modules that all the others share.
        and (layer(imported) > layer(module) if layer(imported) is not None else layer(module) < 2)
    ]
    assert upward == []
