"""Bring a model of format 1 or 2 to format 3, with the same predictions."""

import dataclasses

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.data.features.codes import Code
from jalbounds.data.features.usual import Usual
from jalbounds.data.files.archive import Fields
from jalbounds.learning.machine import Machine
from jalbounds.learning.mixture import Mixture

_ROUNDING, _LEAST_NOVEL = 1e-5, 0.1


def model_to_version_3(fields: Fields) -> None:
    """The columns' first scaling becomes the model's units, and the rest of the geometry joins the kernel."""
    old = fields["machine"]
    geometry, kernel, outputs = old["geometry"], old["kernel"], old["outputs"]
    inner, width, padded = geometry["warp"]["inner"], len(geometry["live"]), len(kernel["live"])
    scale, centre = (
        np.resize(part, width)
        for part in (inner["power"] * inner["spread"], inner["centre"] / inner["spread"])
    )
    fields["units"] = {"scale": scale, "centre": centre, "padding": padded - width}
    fields["label_units"] = {
        "scale": np.array([old["unit"]]),
        "centre": np.array([old["centre"] / old["unit"]]),
        "padding": 0,
    }
    fields["limits"] = np.array(
        [-np.inf, np.inf] if old["lowest"] is None else [old["lowest"], old["highest"]]
    )

    classes = np.pad(outputs, (0, old["weights"].shape[1] - len(outputs)), constant_values=-1)
    likelihood = {"classes": classes} if len(outputs) else {"centre": 0.0, "unit": 1.0}
    numbers = {
        key: kernel[key] for key in ("least_noise", "centre", "weight_spread", "scale_spread", "stretch")
    }
    fields["machine"] = {
        "kernel": {
            "params": _floats(kernel["params"]),
            "features": _features(geometry, padded),
            **_floats(numbers),
        },
        "likelihood": _floats({"calibration": old["calibration"], **likelihood}),
        "centres": old["centres"],
        "real": old["real"].astype(np.float32),
        "weights": old["weights"],
        "effects": None,
    }


def _features(geometry: Fields, padded: int) -> Fields:
    outer, live, graph = geometry["warp"]["outer"], geometry["live"], geometry["graph"]

    def widened(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, padded - len(array)), *[(0, 0)] * (array.ndim - 1)]).astype(np.float32)

    warp = {"median": np.zeros(padded), "width": np.ones(padded), "curved": outer is not None}
    if outer is None:
        warp |= {"mean": np.zeros(padded), "factor": widened(live), "limit": 10 * len(live) ** 0.5}
    else:
        mean, spread = (np.ravel(outer["power"] * outer[key]) for key in ("centre", "spread"))
        warp |= {"mean": widened(mean), "factor": widened(live / spread), "limit": 10}
    if graph is not None:
        graph = _floats(
            graph | {"anchors": widened(graph["anchors"].T).T, "real": np.ones(len(graph["anchors"]))}
        )
    ramps = {key: widened(geometry[key]) for key in ("knots", "ramp_means", "ramp_sizes")}
    return {"warp": _floats(warp), "graph": graph, **ramps}


def _floats(fields: Fields) -> Fields:
    return {key: np.asarray(value, np.float32) for key, value in fields.items()}


def with_usuals(model: LearnedModel) -> LearnedModel:
    """Summarise the table's columns from the graph's rows or, in a regression, from the centres."""
    encoding, machine, width = model.encoding, model.machine, len(model.units.scale)
    assert isinstance(machine, Machine)
    assert isinstance(machine.kernel, Mixture) and machine.kernel.features is not None
    features = machine.kernel.features
    # Centres were picked, and may be few. The knots are quantiles of the whole table.
    centres = np.vstack([machine.centres.columns[machine.real > 0], features.knots.T])
    warp, rows = features.warp, features.graph.anchors if features.graph else centres
    live = warp.factor != 0
    bent = rows.astype(float) / np.where(live, warp.factor, 1.0) + warp.mean
    x = np.asarray(model.units.undo((np.sinh(bent) if warp.curved else bent)[:, :width]))
    if encoding.balance:
        x = x * encoding.balance.unit + encoding.balance.centre
    starts = np.cumsum([0, *(code.width for code in encoding.codes)])
    codes = [
        code
        if code.text or not live[start:end].any()
        else dataclasses.replace(code, usual=_usual(code, x[:, start:end]))
        for code, start, end in zip(encoding.codes, starts, starts[1:], strict=False)
    ]
    return dataclasses.replace(model, encoding=dataclasses.replace(encoding, codes=tuple(codes)))


def _usual(code: Code, x: np.ndarray) -> Usual:
    if code.indicated is None:
        # The rows are in float32, so zeros and gaps come back only nearly.
        error = _ROUNDING * np.ptp(x)
        usual = Usual.of_numbers(np.where(np.abs(x[:, 0]) < error, 0.0, x[:, 0]))
        # Any cell that equals the fill may have been empty.
        return dataclasses.replace(usual, empty=float(np.mean(np.abs(x - code.fill) < error)))
    shares = dict(zip(code.indicated, np.mean(x > 0.5, axis=0).tolist(), strict=True))
    # Rows without an indicator may be empty, or hold categories that the model has no name for.
    rest = max(1 - sum(shares.values()), 0.0)
    known = sorted((name for name in shares if name is not None), key=lambda name: -shares[name])
    novel = max(rest / max(1 - shares.get(None, 0.0), 1e-9), _LEAST_NOVEL) if rest > _ROUNDING else 0.0
    return Usual(len(x), shares.get(None, rest), known=tuple(known), common=len(known), novel=novel)


def model_to_version_4(model: Fields) -> None:
    """A label was one number whose tail stayed as it was, and there was no box, screening or tree."""
    model |= {"outputs": [], "box": None}
    model["machine"]["trees"], likelihood = None, model["machine"]["likelihood"]
    model["machine"]["kernel"] |= _floats({"scale_centre": 0.0})
    if "unit" in likelihood:
        likelihood["tail"] = _floats(dict.fromkeys(("bend", "origin", "reach"), 0.0))
