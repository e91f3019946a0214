"""Measures of how far one distribution on the pool lies from another."""
