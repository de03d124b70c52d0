"""Notices a model that repeats itself."""

from castwell.grammars.decoding.output import Output

_CHECK_INTERVAL = 16  # tokens, as are the next two
_MIN_LOOP_LENGTH = 128  # real data repeats for a while too
_MAX_PERIOD = 128
_MIN_REPEATS = 5


def has_looped(output: Output) -> bool:
    """Call this after each token."""
    if len(output.tokens) % _CHECK_INTERVAL:
        return False
    length = _loop_length(output.tokens)
    if not length:
        return False
    # If the repeats have brought the end closer, the constraint asks for them.
    ending_before = output.cursor_after(len(output.tokens) - length).ending() or b""
    ending_now = output.cursor.ending() or b""
    return len(ending_now) >= len(ending_before)


def _loop_length(tokens: list[int]) -> int:
    """Return how many of the last tokens show a plain loop, or 0."""
    for period in range(1, _MAX_PERIOD + 1):
        length = max(_MIN_LOOP_LENGTH, _MIN_REPEATS * period)
        if length > len(tokens):
            break
        if tokens[-1] != tokens[-1 - period]:  # spares the slices
            continue
        if tokens[-length:-period] == tokens[period - length :]:
            return length
    return 0
