import ast
import re
import subprocess
import sys
from pathlib import Path

import jalbounds as jb

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("pytrees", "checks", "numerics", "ipm", "settings", "terms", "bounds", "optimize"),
    *("progress", "active", "plots", "integrations", "tables", "loop", "cli"),
]


def test_imports_point_downwards():
    for path in (ROOT / "jalbounds").rglob("*.py"):
        layer = path.relative_to(ROOT / "jalbounds").with_suffix("").parts[0]
        if layer == "__init__":
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jalbounds"):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(layer), (path, node.module)


def test_importing_loads_nothing_heavy_and_changes_no_setting():
    code = """
import sys, jax
before = dict(jax.config.values)
import jalbounds
assert not {"duckdb", "matplotlib", "sklearn", "typer", "rich", "pandas"} & set(sys.modules)
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 2)  # Refused once any array exists.
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_reference_lists_exactly_the_public_names():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`jb\.(\w+)", reference)) == set(jb.__all__)
