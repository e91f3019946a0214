"""What installing does to the user's JAX, and what the commands do with their cache folder and GPU."""

import gzip
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tomllib
import zlib
from pathlib import Path

import pytest
from jaxlib import xla_client
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jalbounds.core import runner
from tests.cli.desk import run

# Set up as every command is, it runs one program for each of two shapes and says how it came by them.
COMMAND = """
from jalbounds import cli

@cli.app.command()
def work():
    import jax, numpy as np
    from jalbounds.core.staging import stage

    def double(x):
        print("traced")
        return 2 * x

    jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and print("read"))
    for size in (2, 3):
        assert stage()(double)(np.ones(size, "float32")).tolist() == [2] * size

cli.main(["work"])
"""


def test_nothing_that_jax_requires_is_capped():
    """A new JAX may need the newest version of any of these, and pip would replace that JAX."""
    needed = [Requirement(line) for name in ("jax", "jaxlib") for line in importlib.metadata.requires(name)]
    names = {"jax", *(canonicalize_name(one.name) for one in needed if one.marker is None)}
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    lists = project["dependencies"], *project["optional-dependencies"].values()
    ours = [Requirement(line) for lines in lists for line in lines]
    limits = [limit for one in ours if canonicalize_name(one.name) in names for limit in one.specifier]
    assert {limit.operator for limit in limits} == {">="}


def command(home):
    environment = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    environment |= {"XDG_CACHE_HOME": str(home), "HOME": str(home)}
    done = subprocess.run([sys.executable, "-c", COMMAND], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def by_age(home, pattern):
    return sorted(home.rglob(pattern), key=lambda path: path.stat().st_mtime_ns)


def flip_a_bit(home):
    for pattern in ("traced/*", "*-cache"):
        path = by_age(home, pattern)[-1]
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)


def keep_the_checksums_right(home):
    for pattern, compress in (("traced/*", gzip.compress), ("*-cache", zlib.compress)):
        for path in home.rglob(pattern):
            path.write_bytes(compress(b"no program"))


def put_folders_in_their_place(home):
    for pattern in ("traced/*", "*-cache", ".lockfile"):
        for path in by_age(home, pattern)[-1:]:
            path.unlink()
            (path / "inside").mkdir(parents=True)


def kill_between_two_writes(home):
    """An entry without its time of use keeps older JAX from writing any other."""
    by_age(home, "*-cache")[-1].unlink()
    (by_age(home, "compiled")[0] / "jit_other-0-cache").write_bytes(b"")


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A home folder and a copy of it. JAX's keys depend on the cache's path, so a test puts the copy back."""
    home, copy = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("copy")
    assert command(home) == ["traced"] * 2
    return home, shutil.copytree(home, copy, dirs_exist_ok=True)


@pytest.mark.parametrize(
    "damage", [flip_a_bit, keep_the_checksums_right, put_folders_in_their_place, kill_between_two_writes]
)
def test_one_command_repairs_a_damaged_cache(filled, damage):
    home, copy = filled
    shutil.rmtree(home)
    damage(shutil.copytree(copy, home))
    assert command(home) != ["read"] * 2
    assert command(home) == ["read"] * 2


@pytest.mark.parametrize(
    ("settings", "preallocate"),
    [
        ({}, False),
        ({"JALBOUNDS_CACHE": "off"}, False),
        ({"JAX_COMPILATION_CACHE_DIR": "elsewhere"}, False),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, True),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, None),
        ({"XLA_CLIENT_MEM_FRACTION": "0.5"}, None),
        ({"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}, None),
    ],
)
def test_a_command_reserves_no_gpu_memory_unless_the_user_chose(tmp_path, monkeypatch, settings, preallocate):
    monkeypatch.setattr(os, "environ", dict(settings))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(runner, "run", None)
    assert run("status", "--help").status == 0
    # What JAX would hand to a GPU's plugin.
    assert xla_client.generate_pjrt_gpu_plugin_options().get("preallocate") is preallocate


def test_importing_leaves_the_gpus_settings_alone():
    code = """
import os, jax
before = set(os.environ)
import jalbounds, jalbounds.cli
jalbounds.select
assert not [name for name in os.environ.keys() - before if name.startswith(("XLA_", "JAX_"))]
"""
    environment = {name: value for name, value in os.environ.items() if "_CLIENT_" not in name}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
