"""Distances between the pool and the queried rows."""
