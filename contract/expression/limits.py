"""Limits far above real use, so that a runaway expression is refused before it costs much."""

MAX_LENGTH = 4_000_000  # characters; 3,000 coupled-cluster terms take about 200,000
MAX_NAME_LENGTH = 200  # of a tensor or an index, which messages and reports repeat
MAX_NESTING = 100  # parentheses and permutation operators around one factor
MAX_BRACKETED_INDICES = 1_000_000  # the distinct ones of each pair of parentheses, added up
MAX_ORDER = 64  # modes of one tensor, as in NumPy
MAX_EXPANDED_TERMS = 100_000  # made by permutation operators and by multiplying out
MAX_EXPANDED_FACTORS = 1_000_000  # in those terms
MAX_DIGITS = 400  # of a number as written, and the size of its exponent
MAX_NUMBER_BITS = 8192  # of the numerator and denominator of an exact coefficient
