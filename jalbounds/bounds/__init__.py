"""The terms put together, one module for each form of the bound."""
