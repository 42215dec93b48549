"""Index work on patterns: keys, sorting, joins and lists. Nothing here reads a value."""
