"""Rows that belong together: how they are found, and how a table is split by them."""
