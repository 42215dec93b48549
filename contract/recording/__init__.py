"""What a first run writes down and later runs repeat: buffers, tapes of operations, routines."""
