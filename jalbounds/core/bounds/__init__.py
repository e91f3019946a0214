"""One pure function for each theorem and objective. None checks its input or writes a sentence."""
