"""The entry points: they check input, call a theorem or the optimiser, and report in the user's units."""
