"""Pure JAX: the bounds, their terms, and the one optimiser that descends them."""
