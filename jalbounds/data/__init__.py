"""Users' files, frames and labels, read into arrays."""
