import ast
import collections
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jalbounds as jb
from jalbounds import plots
from jalbounds.integrations import networks
from jalbounds.integrations.modal import bound_sampling

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "jalbounds"
TREES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")}
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def layers(text):
    """From the architecture page's table, the lowest first."""
    cells = re.findall(r"^\| (`.*?) \|", text, re.M)
    return [name for cell in cells for name in re.findall(r"`(\w+)", cell)][::-1]


SHELL, CORE = map(layers, PAGE.split("## Layers")[1].split("\n## ")[0].split("**the core**"))


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer_of(path):
    return path.relative_to(PACKAGE).with_suffix("").parts[0]


def test_imports_point_down():
    order = [*CORE, *SHELL, "__init__"]
    assert set(map(layer_of, TREES)) == set(order)
    for path, tree in TREES.items():
        for package, *rest in (name.split(".") for name in imports(tree)):
            if package == "jalbounds":
                assert order.index(rest[0]) <= order.index(layer_of(path)), (path, rest)


def test_the_core_imports_nothing_of_the_shells():
    shells = {"sklearn", "duckdb", "typer", "rich", "matplotlib", "msgspec", "filelock", "pathlib", "os"}
    for path, tree in TREES.items():
        used = {part for name in imports(tree) for part in name.split(".")[:2]}
        assert layer_of(path) not in CORE or not used & {*shells, *SHELL}, path


def test_each_class_has_a_name_of_its_own():
    names = [node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_importing_loads_nothing_heavy_and_changes_no_setting():
    code = """
import sys, jax
before = dict(jax.config.values)
import jalbounds
jalbounds.select
assert not {"duckdb", "matplotlib", "sklearn", "typer", "rich", "pandas"} & set(sys.modules)
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 2)  # Refused once any array exists.
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_reference_lists_exactly_the_public_names():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = reference.split("\n## Python\n")[1].split("\n## ")[0]
    assert set(re.findall(r"`jb\.(\w+)", listed)) == set(jb.__all__)


PUBLIC = [getattr(module, name) for module in (jb, plots, networks) for name in module.__all__]


@pytest.mark.parametrize("function", [*filter(inspect.isfunction, PUBLIC), bound_sampling])
def test_a_public_function_says_what_it_takes_returns_and_raises(function):
    text = inspect.getdoc(function)
    assert all(part in text for part in ("Args:", "Returns:", ">>> ")) and "raise" in text.lower()
    unnamed = [name for name in inspect.signature(function).parameters if not re.search(rf"\b{name}\b", text)]
    assert unnamed in ([], ["ax"])
