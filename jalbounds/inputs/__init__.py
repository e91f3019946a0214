"""Users' arrays, frames and labels, as checked and scaled NumPy arrays."""
