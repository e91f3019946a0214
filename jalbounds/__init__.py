"""Active learning from one differentiable generalization bound."""
