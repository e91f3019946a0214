"""Strategies for other active-learning libraries. Import the module for the one that you use."""
