"""Hypothesis classes, losses and the settings that pair them."""
