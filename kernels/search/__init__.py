"""The search for contraction trees of many tensors."""
