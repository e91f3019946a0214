"""The stages of `train_certified` on the host: rows, labels, picks and the checkpoint."""
