"""A campaign on disk: the schemas of its files, their migrations, and the lock."""
