"""Pure JAX: the kernel learner, the picker and the training of networks. Each descends a bound."""
