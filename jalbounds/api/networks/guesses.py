"""Old names, until their last user imports from `margins`."""

from jalbounds.api.networks.margins import relative_margins as in_units
from jalbounds.api.networks.margins import top_margins as leads

__all__ = ["in_units", "leads"]
