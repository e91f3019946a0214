"""The 0-1 loss of the pass, by the rule and in the arithmetic with which the user will run the network."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.networks.journal import Stage
from jalbounds.api.networks.run import Run, are_close
from jalbounds.certify import premises
from jalbounds.certify.premises import Premise
from jalbounds.core.checks import require
from jalbounds.core.models.network import Network, margins
from jalbounds.core.models.outputs import cut_of, for_each_class

_OTHER_HARDWARE = 0.02
"""By what share another device's arithmetic may move a score."""
_OTHER_MODEL = "the model's scores are not those of the checkpoint's model; pass the model that it had"


def conditions(network: Network) -> Stage:
    """How scores are made now, to store beside them."""
    return {"precision": _precision(), "probabilities": network.probabilities}


def premises_of(run: Run, network: Network, rows: np.ndarray) -> tuple[Premise, ...]:
    """What the user must do to get the predictions that were scored."""
    rule = "the class with the largest output"
    if run.outputs(network, rows[:1]).shape[1] == 1:
        rule = f"class 1 where the output is above {cut_of(network.probabilities):g}"
    device = min(one.device_kind for one in run.pool.everywhere(jnp.zeros(())).devices())
    return premises.SAME_RULE(rule), premises.SAME_ARITHMETIC(device, _precision() or "its default")


def losses_in_pass(run: Run, network: Network, rows: np.ndarray, stage: Stage) -> np.ndarray:
    """The 0-1 loss on each row that was asked for. A tie and a NaN count as errors."""
    losses, asked = np.zeros(len(rows), np.float32), stage["asked"]
    if asked.any():
        scores = for_each_class(run.outputs(network, rows[asked]), cut_of(network.probabilities))
        right = np.asarray(margins(scores, run.label(rows[asked]))) > 0
        losses[asked] = np.isnan(scores).any(axis=1) | ~right
    return losses


def confirm_probes(run: Run, network: Network, rows: np.ndarray, stage: Stage) -> None:
    """The labels of the pass may be known by now, so another function of the same weights is no prior."""
    if not are_close(stage["probes"], run.probe(network, rows), _OTHER_HARDWARE):
        with jax.default_matmul_precision(_stored_precision(stage)):
            require(are_close(stage["probes"], run.probe(network, rows), _OTHER_HARDWARE), _OTHER_MODEL)


def confirmed_losses(run: Run, network: Network, rows: np.ndarray, stage: Stage, drawn: Stage) -> np.ndarray:
    """A checkpoint's losses must be those of the model in hand. Where rounding tips one, it is an error."""
    now, stored = losses_in_pass(run, network, rows, stage), drawn["losses"]

    def agree(losses: np.ndarray) -> bool:
        return np.count_nonzero(losses != stored) <= 1 + stage["asked"].sum() // 200

    if not agree(now):
        # A checkpoint that does not say otherwise read its outputs as logits.
        then = dataclasses.replace(network, probabilities=bool(drawn.get("probabilities", False)))
        with jax.default_matmul_precision(_stored_precision(drawn)):
            require(agree(losses_in_pass(run, then, rows, stage)), _OTHER_MODEL)
        if then.probabilities != network.probabilities:
            return now
    return np.maximum(now, stored)


def _precision() -> str:
    return jax.config.jax_default_matmul_precision or ""  # type: ignore[attr-defined]


def _stored_precision(stage: Stage) -> str | None:
    return str(stage.get("precision", "")) or None
