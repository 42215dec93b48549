"""Tapes of operations on flat buffers: their description, and what runs them."""
