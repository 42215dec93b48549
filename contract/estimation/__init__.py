"""What is known of tensors and their products before they exist, and what work on them costs."""
