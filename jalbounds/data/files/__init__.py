"""Tables and archives on disk."""
