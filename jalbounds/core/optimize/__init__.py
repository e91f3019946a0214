"""Descend any bound over a model and a soft query, and round the query to rows."""
