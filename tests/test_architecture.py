"""Imports go one way. Those inside functions, those for type checking and those by a name in a string count too."""

import ast
import subprocess
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import eros

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "eros", ROOT / "extraction/eros_extraction", ROOT / "rewards/eros_rewards"]
LAYERS = ["eros_extraction", "eros_rewards"]
LAYERS += [f"eros.{name}" for name in "data model topics report generation evaluation training server cli".split()]


@pytest.fixture(scope="module")
def trees():
    paths = {path.relative_to(package.parent): path for package in PACKAGES for path in package.rglob("*.py")}
    return {
        ".".join(name.with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text(encoding="utf-8"))
        for name, path in paths.items()
    }


@pytest.fixture(scope="module")
def graph(trees):
    graph = {name: set() for name in trees}
    for name, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & set(trees)
            elif isinstance(node, ast.ImportFrom) and node.module in trees:
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {module if module in trees else node.module for module in inner}
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
                graph[name] |= {node.value.partition(":")[0]} & set(trees)
    return graph


def test_there_is_no_import_cycle(graph):
    assert "eros.generation.loop" in graph["eros.generation.faithful"]
    assert "eros.training.chat.trainers" in graph["eros.training.sft.trainer"]
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # It raises CycleError.


def test_no_package_imports_a_higher_one(graph):
    def layer(module):
        return next((at for at, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}.")), None)

    upward = [
        (module, imported)
        for module, imports in graph.items()
        for imported in imports
        if layer(module) is not None
        # `extraction` and `rewards` do not even import the modules that all the others share.
        and (layer(imported) > layer(module) if layer(imported) is not None else layer(module) < 2)
    ]
    assert upward == []


def test_no_trainer_is_more_than_two_of_our_classes_deep():
    trainers = [getattr(eros, name) for name in eros.__all__ if name.endswith("Trainer")]
    assert {sum(base.__module__.startswith("eros") for base in trainer.__mro__) for trainer in trainers} == {2}


def is_parents(attribute):
    return ast.unparse(attribute.value) == "super()" and attribute.attr != "_build"  # That is RunMixin's own.


def test_no_private_name_of_a_library_is_used_and_no_class_is_assigned(trees):
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    ours |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    ours |= {"_replace", "_asdict", "_fields"}  # A named tuple's are public.
    ours |= {"_reset_state"}  # Accelerate has no public way to change its precision. mixin.py lists the call.
    private = [node for node in attributes if node.attr.startswith("_") and not node.attr.endswith("__")]
    assert [ast.unparse(n) for n in private if n.attr not in ours or is_parents(n)] == []
    assert [node for node in attributes if node.attr == "__class__"] == []


def test_the_tree_has_no_link():
    listed = subprocess.run(["git", "ls-files", "--stage"], cwd=ROOT, capture_output=True, text=True).stdout
    if not listed:
        pytest.skip("this is no git checkout")
    assert [line for line in listed.splitlines() if line.startswith("120000")] == []


def test_one_statement_assigns_one_thing(trees):
    assignments = [node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.Assign)]
    assert [ast.unparse(n) for n in assignments if {type(n.targets[0]), type(n.value)} == {ast.Tuple}] == []
