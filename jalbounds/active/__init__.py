"""The shell around the core: checks input, pads it and reports."""
