"""Work out what a table's columns held from the rows in its model, for a file that has no summary of them."""

import dataclasses

import numpy as np

from jalbounds.api.learner.machine import Machine
from jalbounds.data.features.codes import Code
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.usual import Usual

_ROUNDING, _LEAST_NOVEL = 1e-5, 0.1


def with_usuals(encoding: Encoding, machine: Machine) -> Encoding:
    """The graph's rows stand for the table or, in a regression, the centres do."""
    if all(code.usual or code.text for code in encoding.codes):
        return encoding
    geometry, width = machine.geometry, len(machine.geometry.live)
    centres = np.asarray(machine.centres.columns)[machine.real, :width]
    # Centres were picked, and may be few. The knots are quantiles of the whole table.
    rows = geometry.graph.anchors if geometry.graph else np.vstack([centres, geometry.knots.T])
    x = geometry.warp.undone(rows)
    if encoding.balance:
        x = x * encoding.balance.unit + encoding.balance.centre
    starts = np.cumsum([0, *(code.width for code in encoding.codes)])
    codes = [
        code
        if code.usual or code.text or not geometry.live[start:end].any()
        else dataclasses.replace(code, usual=_usual(code, x[:, start:end]))
        for code, start, end in zip(encoding.codes, starts, starts[1:], strict=False)
    ]
    return dataclasses.replace(encoding, codes=tuple(codes))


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
