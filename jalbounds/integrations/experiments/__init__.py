"""Replays of active learning where every label is known."""
