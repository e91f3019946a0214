"""A loop on disk: its record, its lock, and the fingerprints of its table."""
