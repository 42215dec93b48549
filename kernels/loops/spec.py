"""What those who describe nests and tapes must know of the loops."""

# Each addition in single precision may be off by 6e-8 of the sum so far. No running sum takes more
# terms than this, which leaves equal terms within 3e-5; longer ones go in blocks or in doubles.
LONGEST_RUN = 1024
# A ROW_SUM leaf sums this many rows before it adds to its target, so that the later spans of wide
# rows find their cache lines near.
LONGEST_PIECE = 64
PROBES_PER_HIT = 6  # at most, where a PROBE leaf spreads a fiber out and multiplies by its gaps too
LANES = 8  # problems of a batch that run side by side
