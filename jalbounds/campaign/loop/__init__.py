"""A labelling loop on a table: what to label next, when to audit, and when to stop."""
