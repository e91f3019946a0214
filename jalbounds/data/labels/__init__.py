"""From users' labels to classes or quantities."""
