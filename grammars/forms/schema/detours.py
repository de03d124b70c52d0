"""Lists what a search should try at a place in a JSON text, which is far less than every byte."""

from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.schema.frames import Frame
from castwell.grammars.forms.schema.parser import AFTER_VALUE, BEFORE_VALUE, ParserState

_AFTER_SCALAR = b",]}"
_STRUCTURE = b'",]}[{:tfn0123456789- '
_IN_NUMBER = b"0123456789.eE+-"
_MAX_LITERALS = 256
_MAX_CONSTANTS = 32


def list_detours(state: ParserState) -> list[bytes] | None:
    """Return None in a free string, where any byte may help."""
    if not state.readings:
        constants = []
        if state.phase is BEFORE_VALUE:
            constants = _constants_of_checks(state)
        elif state.phase is AFTER_VALUE and not state.frame.is_object:
            constants = [b"," + constant for constant in _constants_of_checks(state)]
        return constants + _each_byte(_STRUCTURE)
    following = bytearray(_AFTER_SCALAR)
    for reader, read, _ in state.readings:
        if reader.is_string:
            return None
        if isinstance(reader, LiteralsReader):
            for text in reader.starting_with(read, _MAX_LITERALS):
                following += text[len(read) : len(read) + 1]
        else:
            following += _IN_NUMBER
    return _each_byte(bytes(following))


def _constants_of_checks(state: ParserState) -> list[bytes]:
    """A check that wants some constant would never be passed by varying one byte at a time."""
    found: list[bytes] = []
    frame: Frame | None = state.frame
    while frame and not frame.is_certain:
        for variant, _ in frame.options:
            found += variant.constants
        frame = frame.parent
    return list(dict.fromkeys(found))[:_MAX_CONSTANTS]


def _each_byte(data: bytes) -> list[bytes]:
    return [bytes((byte,)) for byte in dict.fromkeys(data)]
