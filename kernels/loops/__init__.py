"""Every loop that touches values, compiled once for each instruction set."""
