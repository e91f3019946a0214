"""Users' files, read into features and labels. Nothing here loads JAX."""
