"""Old names, until their last users import from `checkpoint`."""

from jalbounds.api.networks.checkpoint import Stage
from jalbounds.api.networks.checkpoint import open_checkpoint as open_journal

__all__ = ["Stage", "open_journal"]
