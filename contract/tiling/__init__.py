"""Chains of large intermediates that are made, used and dropped a tile at a time."""
