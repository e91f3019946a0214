"""The one learner, on NumPy arrays: it pads them for the core, and descends the local bound."""
