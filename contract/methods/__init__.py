"""The ways to carry out a product. Each says when it applies, its cost, its bytes, and runs."""
