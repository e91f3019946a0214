"""Score a network as its user will run it, and check that it is the same function as before."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.networks.checkpoint import Stage
from jalbounds.api.networks.run import Run
from jalbounds.certify import premises
from jalbounds.core.checks import require
from jalbounds.core.models.network import Network, decision_threshold, for_each_class, label_margins

_PROBES, _PROBED_ALONE = 32, 4
_OTHER_HARDWARE = 0.02
"""By what share another device's arithmetic may move a score."""
_OTHER_MODEL = "the model's scores are not those of the checkpoint's model; pass the model that it had"


def conditions(network: Network) -> Stage:
    """How scores are computed now, to store beside them."""
    return {"precision": _precision(), "probabilities": network.probabilities}


def premises_of(run: Run, network: Network, rows: np.ndarray) -> tuple[premises.Premise, ...]:
    """What the user must do to get the predictions that were scored."""
    rule = "the class with the largest output"
    if run.outputs(network, rows[:1]).shape[1] == 1:
        rule = f"class 1 where the output is above {decision_threshold(network.probabilities):g}"
    device = min(one.device_kind for one in run.pool.everywhere(jnp.zeros(())).devices())
    return premises.SAME_RULE(rule), premises.SAME_ARITHMETIC(device, _precision() or "its default")


def zero_one_losses(run: Run, network: Network, rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The 0-1 loss on the `asked` of these rows, and 0 on the others. A tie and a NaN count as errors."""
    losses = np.zeros(len(rows), np.float32)
    if asked.any():
        scores = for_each_class(run.outputs(network, rows[asked]), decision_threshold(network.probabilities))
        right = np.asarray(label_margins(scores, run.label(rows[asked]))) > 0
        losses[asked] = np.isnan(scores).any(axis=1) | ~right
    return losses


def confirmed_losses(
    run: Run, network: Network, rows: np.ndarray, asked: np.ndarray, drawn: Stage
) -> np.ndarray:
    """The stored losses, if the user's model gives them too. A row that rounding flips counts as an error."""
    now, stored = zero_one_losses(run, network, rows, asked), drawn["losses"]

    def agree(losses: np.ndarray) -> bool:
        return np.count_nonzero(losses != stored) <= 1 + asked.sum() // 200

    if not agree(now):
        then = dataclasses.replace(network, probabilities=bool(drawn["probabilities"]))
        with jax.default_matmul_precision(str(drawn["precision"]) or None):
            require(agree(zero_one_losses(run, then, rows, asked)), _OTHER_MODEL)
        if then.probabilities != network.probabilities:
            return now
    return np.maximum(now, stored)


def probe(run: Run, network: Network, rows: np.ndarray) -> np.ndarray:
    """Outputs to compare. They are not made logits, which would magnify the rounding of a probability."""
    return np.asarray(for_each_class(run.outputs(network, rows)))


def confirm_probes(run: Run, network: Network, rows: np.ndarray, design: Stage) -> None:
    """The certifying labels may be known by now, so a resumed run must not change the prior's function."""
    if not _are_close(design["probes"], probe(run, network, rows), _OTHER_HARDWARE):
        with jax.default_matmul_precision(str(design["precision"]) or None):
            require(_are_close(design["probes"], probe(run, network, rows), _OTHER_HARDWARE), _OTHER_MODEL)


def check_rows_are_scored_alone(run: Run, network: Network, rows: np.ndarray) -> None:
    """A score that reads its batch has no error rate of its own, and makes the rows' losses dependent."""
    together = probe(run, network, rows[:_PROBES])
    finite = np.isfinite(together).all(axis=1)
    require(finite.all(), f"the model's score is NaN or infinite on row {rows[finite.argmin()]}")
    # A block is filled up with copies of its rows.
    alone = np.array([probe(run, network, row[None])[0] for row in rows[:_PROBED_ALONE]])
    require(
        _are_close(alone, together[:_PROBED_ALONE], 1e-3),
        "the model's score of a row depends on the other rows of its batch, or on random numbers; "
        "score must draw nothing and use running statistics, and only train_function those of the batch",
    )


def _are_close(scores: np.ndarray, others: np.ndarray, share: float) -> bool:
    """Entry by entry, so that one huge score, such as that of a masked class, hides no difference."""
    return np.allclose(scores, others, rtol=share, atol=share * np.median(np.abs(others)))


def _precision() -> str:
    return jax.config.jax_default_matmul_precision or ""  # type: ignore[attr-defined]
