"""The machine: its threads, its BLAS, its vector loops and its memory."""
