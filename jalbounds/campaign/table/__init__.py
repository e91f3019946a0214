"""A campaign on a table in a file, as the commands run it. Users call that a loop."""
