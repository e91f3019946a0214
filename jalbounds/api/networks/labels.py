"""The one place that calls the user's `label`."""

import dataclasses
import numbers
from collections.abc import Callable

import numpy as np

from jalbounds.api.networks.journal import Journal
from jalbounds.core.pytrees import ArrayLike
from jalbounds.data.labels.targets import as_labels


@dataclasses.dataclass(frozen=True)
class Labeller:
    """Asks only for labels that the journal lacks, and writes them down at once."""

    label: Callable[[np.ndarray], ArrayLike]
    classes: int
    journal: Journal

    @property
    def given(self) -> dict[int, int]:
        """Each row's class, in the order in which they came."""
        stage = self.journal.get("labels")
        return (
            {} if stage is None else dict(zip(stage["rows"].tolist(), stage["classes"].tolist(), strict=True))
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if new := rows[~np.isin(rows, list(self.given))].tolist():
            self._ask(new)
        given = self.given
        return np.array([given[row] for row in rows.tolist()], int)

    def _ask(self, rows: list[int]) -> None:
        """If some answers are no class, the others are kept."""
        answer = np.asarray(self.label(np.array(rows)), dtype=object)
        if answer.shape != (len(rows),):
            found = f"length {len(answer)}" if answer.ndim == 1 else f"shape {answer.shape}"
            raise ValueError(f"label must return one class for each of {len(rows)} rows, but gave {found}")
        answers = dict(zip(rows, as_labels(answer.tolist()).tolist(), strict=True))
        numeric = {row: one for row, one in answers.items() if isinstance(one, numbers.Real)}
        good = {row: int(float(one)) for row, one in numeric.items() if one in range(self.classes)}
        pairs = np.array(list((self.given | good).items()), int).reshape(-1, 2)
        self.journal.put("labels", {"rows": pairs[:, 0], "classes": pairs[:, 1]})
        if len(good) < len(rows):
            row = next(row for row in rows if row not in good)
            raise ValueError(
                f"label gave the unknown class {answers[row]!r} for row {row}; with n_classes = "
                f"{self.classes}, a class is a whole number from 0 to {self.classes - 1}"
            )
