"""Until `evaluate` calls `Learner.of` itself."""

from typing import Any

from jalbounds.api.learner.fitting import Learner


class Geometry(Learner):
    @classmethod
    def of(cls, x: Any, task: Any, rng: Any, **options: Any) -> Any:  # type: ignore[override]
        return Learner.of(x, task, int(rng.integers(2**32)), **options)
