"""Keeping long products within the range of floating point, whatever their trees."""
