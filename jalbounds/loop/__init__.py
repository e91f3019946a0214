"""The labelling loop: sheets out, labels back, and a record of how each row was picked."""
