import json
import shutil
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jalbounds as jb
from jalbounds.api.networks import certifying, prior, scoring, training
from tests.networks.problem import MODEL, Interrupted, Oracle, X, assert_same, certified, plain_run, score

STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("call", [1, 2])
def test_a_run_that_stopped_in_label_resumes(call, tmp_path):
    with pytest.raises(Interrupted) as caught:
        certified(oracle := Oracle(fails_at=call), checkpoint=tmp_path / "new")
    assert list(caught.value.labels_given) == oracle.rows
    oracle.fails_at = None
    assert_same(run := certified(oracle, checkpoint=tmp_path / "new"), plain_run())
    assert oracle.rows == run.rows.tolist()


def test_a_run_that_stopped_in_training_goes_on_from_that_step(tmp_path, monkeypatch):
    wanted, taken, step = plain_run(), [], prior.prior_step

    def stops_once(key, state, batch, **rest):
        taken.append(batch.step)
        if len(taken) == 50 + 125:
            raise Interrupted
        return step(key, state, batch, **rest)

    monkeypatch.setattr(prior, "prior_step", stops_once)
    monkeypatch.setattr(training, "_SECONDS_BETWEEN_SAVES", -1)
    with pytest.raises(Interrupted):
        certified(oracle := Oracle(), checkpoint=tmp_path)
    assert_same(certified(oracle, checkpoint=tmp_path), wanted)
    assert taken == [*range(50), *range(125), *range(100, 250)] and oracle.rows == wanted.rows.tolist()


def test_a_finished_run_is_returned_and_not_drawn_again(tmp_path, monkeypatch):
    run = certified(checkpoint=tmp_path)
    monkeypatch.delattr(certifying, "_draw")
    assert_same(certified(Oracle(fails_at=0), checkpoint=tmp_path, steps=7), run)


def test_a_checkpoint_serves_only_its_own_run(tmp_path, monkeypatch):
    certified(checkpoint=tmp_path)
    before = (tmp_path / "run.npz").read_bytes()
    for change, cause in [
        ({"key": jax.random.key(1)}, "another key"),
        ({"x": X[::-1], "budget": 301}, "another x and budget"),
        (
            {"model": jb.Model(MODEL.init_function, lambda params, x: -score(params, x))},
            "not those of the check",
        ),
        ({"model": jb.Model(lambda *given: MODEL.init(*given) | {"c": 0.0}, score)}, "other parameters"),
    ]:
        with pytest.raises(ValueError, match=cause):
            certified(Oracle(fails_at=0), checkpoint=tmp_path, **change)
    # This one differs on too few rows for a glance to show it.
    flipped = lambda params, x: score(params, x) * jnp.where(x[:, 0, :1] < -1.6, -1, 1)  # noqa: E731
    monkeypatch.setattr(scoring, "_OTHER_HARDWARE", 1e9)
    with pytest.raises(ValueError, match="not those of the check"):
        certified(checkpoint=tmp_path, model=jb.Model(MODEL.init_function, flipped))
    with filelock.FileLock(tmp_path / "run.lock"), pytest.raises(ValueError, match="another run is using"):
        certified(checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"cannot use .* as a checkpoint folder"):
        certified(checkpoint=tmp_path / "run.npz")
    (tmp_path / "run.npz").write_bytes(before[:500])
    with pytest.raises(ValueError, match="cut short"):
        certified(checkpoint=tmp_path)


@pytest.mark.parametrize("name", ["finished", "stopped"])
def test_a_checkpoint_of_format_1_opens(name, tmp_path):
    """`stopped` was interrupted when it asked for the labels that certify."""
    shutil.copy(STORED / f"{name}.npz", tmp_path / "run.npz")
    wanted = json.loads((STORED / "result.json").read_text())
    run = certified(oracle := Oracle(), checkpoint=tmp_path)
    assert run.rows.tolist() == wanted["rows"] and len(oracle.calls) == (name == "stopped")
    assert run.bound.total == pytest.approx(wanted["bound"], abs=1e-4)
    np.testing.assert_allclose(run.params["w"], wanted["w"], atol=1e-4)
    # The file now has the present format.
    assert_same(certified(Oracle(fails_at=0), checkpoint=tmp_path), run)
