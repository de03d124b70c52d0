"""Notices a model that repeats itself."""

_SHORTEST_LOOP = 128  # tokens; real data repeats for a while too
_LONGEST_PERIOD = 128
_FEWEST_ROUNDS = 5


def loop_length(tokens: list[int]) -> int:
    """Return how many of the last tokens show a plain loop, or 0."""
    for period in range(1, _LONGEST_PERIOD + 1):
        length = max(_SHORTEST_LOOP, _FEWEST_ROUNDS * period)
        if length > len(tokens):
            break
        if (
            tokens[-1] == tokens[-1 - period]
            and tokens[-length:-period] == tokens[period - length :]
        ):
            return length
    return 0
