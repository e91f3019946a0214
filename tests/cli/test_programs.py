import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jalbounds.cli import programs
from jalbounds.core.terms.terms import Terms

X = np.array([[4.0, 2.0], [2.0, 10.0]])


@pytest.fixture
def new_command(tmp_path):
    """Gives a function as a new process would, and says whether a call had to trace it."""

    def run(x, power):
        traces = []

        def terms(x, power):
            traces.append(1)
            return Terms(jnp.linalg.cholesky(x)[1, 1] ** power, x.sum(), 0.0, 0.0)

        found = programs.run_kept(tmp_path, jax.jit(terms, static_argnums=1), (x,), (power,))
        assert found.risk == pytest.approx(3.0**power) and found.shift == x.sum()
        return bool(traces)

    return run


def test_a_program_is_traced_again_only_if_something_has_changed(new_command, monkeypatch):
    assert new_command(X, 1) and not new_command(X, 1)
    assert new_command(X, 2) and new_command(np.diag([1.0, 9.0, 1.0]), 2)
    monkeypatch.setattr(programs, "_environment", lambda: ("another version",))
    assert new_command(X, 1)


@pytest.mark.parametrize("spoil", [lambda b: b"", lambda b: b[:99], lambda b: b[:99] + b"?" * 9 + b[108:]])
def test_a_damaged_file_is_replaced(new_command, tmp_path, spoil):
    new_command(X, 1)
    (file,) = tmp_path.iterdir()
    file.write_bytes(spoil(file.read_bytes()))
    assert new_command(X, 1) and not new_command(X, 1)


def test_a_folder_that_cannot_be_written_costs_only_time(new_command, tmp_path):
    tmp_path.rmdir()
    assert new_command(X, 1) and new_command(X, 1)


def test_the_folder_stays_small(new_command, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_MOST_FILES", 2)
    for power in range(4):
        new_command(X, power)
    assert len([*tmp_path.iterdir()]) == 2
