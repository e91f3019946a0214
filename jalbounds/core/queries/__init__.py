"""Soft queries: differentiable stand-ins for a batch of rows."""
