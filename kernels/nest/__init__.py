"""Fused loop nests: their description, and the interpreter of the loops above the leaves."""
