"""A model's file."""

import dataclasses
import os

from jalbounds.api.learner.migrations import model_to_version_3, model_to_version_4, with_usuals
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.units import Units
from jalbounds.core.box import Box
from jalbounds.core.checks import require
from jalbounds.core.models.gradients import WithGradients
from jalbounds.core.models.likelihoods import ClassLikelihood, WeightedClasses
from jalbounds.core.models.quantities import QuantityLikelihood, Tail
from jalbounds.core.models.values import ValuesLikelihood
from jalbounds.data.features.schema import ENCODING
from jalbounds.data.files.archive import (
    MODEL_NAME,
    MODEL_VERSION,
    Format,
    Schema,
    read_archive,
    write_archive,
)
from jalbounds.learning.effects import Effects
from jalbounds.learning.features import FeatureMap, Points, Warp
from jalbounds.learning.graph import Graph
from jalbounds.learning.interpolating import Interpolating
from jalbounds.learning.linear import LinearSums
from jalbounds.learning.machine import Machine, Precise
from jalbounds.learning.mixture import Mixture
from jalbounds.learning.smooth import Smooth
from jalbounds.learning.transfer import SourceModel, TransferPoints, Transferred
from jalbounds.learning.trees import Trees

MODEL_SCHEMAS = (
    Schema(
        LearnedModel,
        {
            "task": "task",
            "classes": "classes",
            "encoding": "encoding",
            "units": "units",
            "label_units": "label_units",
            "machine": "machine",
            "limits": "limits",
            "outputs": "outputs",
            "box": "box",
        },
        migrations=((3, model_to_version_3), (4, model_to_version_4)),
        repairs=((3, with_usuals),),
    ),
    Schema(Units, {"scale": "scale", "centre": "centre", "padding": "padding"}),
    Schema(
        Machine,
        {
            "kernel": "kernel",
            "likelihood": "likelihood",
            "centres": "centres",
            "real": "real",
            "weights": "weights",
            "effects": "effects",
            "trees": "trees",
        },
    ),
    Schema(
        Mixture,
        {
            "params": "params",
            "least_noise": "least_noise",
            "features": "features",
            "centre": "centre",
            "weight_spread": "weight_spread",
            "scale_spread": "scale_spread",
            "stretch": "stretch",
            "scale_centre": "scale_centre",
        },
    ),
    Schema(
        FeatureMap,
        {
            "warp": "warp",
            "knots": "knots",
            "ramp_means": "ramp_means",
            "ramp_sizes": "ramp_sizes",
            "graph": "graph",
        },
    ),
    Schema(
        Warp,
        {
            "median": "centre",
            "width": "width",
            "curved": "curved",
            "mean": "mean",
            "factor": "factor",
            "limit": "limit",
        },
    ),
    Schema(Graph, {"anchors": "anchors", "real": "real", "vectors": "vectors"}),
    Schema(Points, {"columns": "columns", "ramps": "ramps", "graph": "graph", "clusters": "clusters"}),
    Schema(ClassLikelihood, {"calibration": "calibration", "classes": "classes"}),
    Schema(WeightedClasses, {key: key for key in ("calibration", "classes", "log_weights")}),
    Schema(
        QuantityLikelihood, {"calibration": "calibration", "centre": "centre", "unit": "unit", "tail": "tail"}
    ),
    Schema(LinearSums, {key: key for key in ("columns", "low", "span", "slopes")}),
    Schema(Tail, {key: key for key in ("bend", "origin", "reach")}),
    Schema(
        Trees,
        {key: key for key in ("columns", "thresholds", "leaves", "start", "gains", "likelihood", "share")},
    ),
    Schema(
        Effects, {"columns": "columns", "levels": "levels", "offsets": "offsets", "variances": "variances"}
    ),
    Schema(Precise, {"high": "high", "low": "low"}),
    Schema(Interpolating, {"params": "params", "least_noise": "least_noise", "inner": "inner"}),
    Schema(Smooth, {key: key for key in ("params", "least_noise", "lower", "span", "residual")}),
    Schema(WithGradients, {"points": "points", "sloped": "sloped", "spans": "spans"}),
    Schema(ValuesLikelihood, {key: key for key in ("calibration", "low", "span", "bend", "centre", "unit")}),
    Schema(
        Transferred,
        {key: key for key in ("params", "least_noise", "inner", "source", "likelihood", "differs")},
    ),
    Schema(SourceModel, {key: key for key in ("machine", "sites", "whitening", "scale", "offset")}),
    Schema(TransferPoints, {key: key for key in ("own", "source", "explained")}),
    Schema(Box, {key: key for key in ("lower", "upper", "names", "log", "whole")}),
    *ENCODING,
)
MODEL = Format(MODEL_NAME, MODEL_VERSION, MODEL_SCHEMAS)


def save(model: LearnedModel, path: str | os.PathLike) -> None:
    require(
        model.kernel is None,
        "a model file holds no code, so it cannot hold your own kernel; store the model as you do any pytree",
    )
    require(model.weights.ndim == 2, "these are several models, as vmap gives them; save one at a time")
    machine = model.machine
    if isinstance(machine, Precise) and machine.rival:
        machine = Precise(machine.high, machine.low) if machine.wins else machine.rival
    write_archive(path, dataclasses.replace(model, machine=machine), MODEL)


def load(path: str | os.PathLike, *, encoder: str | os.PathLike | None = None) -> LearnedModel:
    """Read a model that `LearnedModel.save` wrote. The file holds numbers and text, and no code.

    A model of text may name a sentence encoder, which is loaded to predict. If that is a folder with code of
    its own, it is refused unless you name it as `encoder`.

    Args:
        path: the file.
        encoder: the folder or hub name of the model's sentence encoder, if it has moved.
    Returns: a model that gives the same predictions.
    Raises: ValueError if the file is damaged, is no model, or is from a later version, or if `encoder` is
        not the model's; OSError if the file cannot be opened.

    >>> import tempfile, jalbounds as jb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jb.learn([[0.0], [1.0]], ["no", "yes"]).save(f"{folder}/model.npz")
    ...     load(f"{folder}/model.npz").classes
    ('no', 'yes')
    """
    model = read_archive(path, MODEL)
    return (
        model
        if encoder is None
        else dataclasses.replace(model, encoding=model.encoding.with_encoder(encoder))
    )
