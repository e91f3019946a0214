"""The four terms, and the pieces that every theorem builds them from."""
