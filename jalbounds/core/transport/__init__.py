"""The solver for optimal transport, and the bracket that it proves."""
