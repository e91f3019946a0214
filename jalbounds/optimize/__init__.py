"""Joint optimisation of a model and a soft query distribution."""
