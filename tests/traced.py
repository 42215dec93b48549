"""The result of a call, with the most bytes that it held at once."""

import tracemalloc


def with_peak(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
