"""Sparse tensors, their bytes and their files."""
