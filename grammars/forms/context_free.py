"""The form of a GBNF or Lark grammar or of a structural tag, and its cursor."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import cast

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import EMPTY, ROOT, Alt, Call, Grammar, Rules, Text, walk
from castwell.grammars.automata.network import RETURN, Network
from castwell.grammars.cursor import (
    LONGEST_HINT,
    NOTHING_EXPECTED,
    Cursor,
    Expected,
    Form,
    Hint,
)
from castwell.grammars.forms.inline_schemas import InlineSchema
from castwell.grammars.forms.readings import Frontier, OpenValue, Parser, Reading
from castwell.grammars.syntax.embedding import LAZY_END, prefixed


class GrammarForm(Form):
    def __init__(self, grammar: Grammar, schemas: Collection[InlineSchema] = ()) -> None:
        # The parser knows these rules by their entries, and a choice gives each one of its own.
        # A schema's rule serves only for costs and endings.
        rules = dict(grammar.rules)
        for schema in schemas:
            rules[schema.call.rule] = Alt((Text(schema.shortest_text),))
        if _has_lazy_terminal(rules):
            rules[LAZY_END.rule] = Alt((EMPTY,))
        network = Network(rules)
        forms = {network.entries[schema.call.rule]: schema.form for schema in schemas}
        self._parser = Parser(network, forms, network.entries.get(LAZY_END.rule))
        self._sketch = grammar.sketch
        self._schemas = list(schemas)

    @property
    def grown_bytes(self) -> int:
        return sum(schema.form.grown_bytes for schema in self._schemas)

    def start(self) -> Cursor:
        return _start(self._parser)

    def sketch(self) -> Rules:
        rules = dict(self._sketch)
        for schema in self._schemas:
            prefix = f"{schema.call.rule}/"
            rules |= prefixed(schema.form.sketch(), prefix)
            rules[schema.call.rule] = Call(prefix + ROOT)
        return rules

    def all_expected(self) -> set[Expected]:
        return {NOTHING_EXPECTED}.union(*(schema.form.all_expected() for schema in self._schemas))

    def warm(self) -> None:
        for schema in self._schemas:
            schema.form.warm()

    def fault(self, text: str) -> str | None:
        data = text.encode()
        end = _start(replace(self._parser, whole_text=data)).advance(data)
        if end is None or not end.is_accepting:
            return "it does not match"
        return None


def _has_lazy_terminal(rules: Rules) -> bool:
    return any(part == LAZY_END for body in rules.values() for part in walk(body))


def _start(parser: Parser) -> Cursor:
    frontier = parser.expand([(parser.network.entry, None)], [], offset=0)
    return _GrammarCursor(parser, frontier, offset=0, free_bytes=0)


class _GrammarCursor(Cursor):
    """Where the text can only be in one JSON value, it answers as that value's cursor does."""

    __slots__ = (
        "_free_bytes",
        "_is_accepting",
        "_offset",
        "_only_value",
        "_parser",
        "_partial",
        "_readings",
        "_values",
    )

    def __init__(
        self, parser: Parser, frontier: Frontier, offset: int, free_bytes: int, partial: bytes = b""
    ) -> None:
        self._parser = parser
        self._readings = frontier.readings
        self._values = frontier.values
        self._is_accepting = frontier.is_accepting
        self._offset = offset
        self._free_bytes = free_bytes
        self._partial = partial  # the bytes so far of an incomplete character
        self._only_value: OpenValue | None = None
        if len(frontier.values) == 1 and not frontier.readings:
            self._only_value = frontier.values[0]

    def advance(self, data: bytes) -> Cursor | None:
        cursor = self
        for byte in data:
            following = cursor._step(bytes((byte,)))
            if following is None:
                return None
            cursor = following
        return cursor

    def _step(self, data: bytes) -> _GrammarCursor | None:
        """Take in one byte."""
        parser = self._parser
        offset = self._offset + 1
        values, pending = parser.step_values(self._values, data, offset)
        free_bytes = self._free_bytes + self._free_bytes_in_step(values)

        partial = self._partial + data
        decoded = chars.read_utf8(partial)
        if not isinstance(decoded, int):  # no value ends in the midst of a character
            readings = self._readings_that_may_take(decoded)
            if not readings and not values:
                return None
            frontier = Frontier(readings, values, is_accepting=False)
            return _GrammarCursor(parser, frontier, offset, free_bytes, partial)

        network = parser.network
        for state, frame in self._readings:
            if chars.contains(network.characters[state], decoded):
                pending.append((network.targets[state][0], frame))
        if pending:
            frontier = parser.expand(pending, values, offset)
        elif values:
            frontier = Frontier([], values, is_accepting=False)
        else:
            return None
        return _GrammarCursor(parser, frontier, offset, free_bytes)

    def _free_bytes_in_step(self, next_values: list[OpenValue]) -> int:
        if self._only_value and next_values:
            return next_values[0].cursor.free_bytes - self._only_value.cursor.free_bytes
        return 1

    def _readings_that_may_take(self, possible: chars.Ranges) -> list[Reading]:
        """Return those that can take what an incomplete character may turn out to be."""
        readings = []
        for state, frame in self._readings:
            if chars.intersect(self._parser.network.characters[state], possible):
                readings.append((state, frame))
        return readings

    def ending(self) -> bytes | None:
        if self._is_accepting:
            return b""
        found = []
        if self._readings:
            found.append(self._ending_of(min(self._readings, key=self._parser.cost)))
        for value in self._values:
            rest_of_value = value.cursor.ending()
            if rest_of_value is not None:
                found.append(rest_of_value + self._parser.cheapest_text((RETURN, value.frame)))
        return min(found, key=len, default=None)

    def _ending_of(self, reading: Reading) -> bytes:
        if not self._partial:
            return self._parser.cheapest_text(reading)
        state, frame = reading
        after_character = (self._parser.network.targets[state][0], frame)
        return self._rest_of_character(state) + self._parser.cheapest_text(after_character)

    def _rest_of_character(self, state: int) -> bytes:
        possible = cast(chars.Ranges, chars.read_utf8(self._partial))
        allowed = chars.intersect(self._parser.network.characters[state], possible)
        character = chr(chars.plainest(allowed).code_point)
        return character.encode()[len(self._partial) :]

    @property
    def is_accepting(self) -> bool:
        return self._is_accepting

    @property
    def must_end(self) -> bool:
        return not self._readings and not self._values

    @property
    def is_certain(self) -> bool:
        if self._is_accepting:
            return True
        if self._parser.lazy_end is not None:  # one reading's ending may complete another's token
            return False
        return all(value.cursor.is_certain for value in self._values)

    def fails_check(self, data: bytes) -> bool:
        cursor = self
        for byte in data:
            piece = bytes((byte,))
            following = cursor._step(piece)
            if following is None:
                return any(value.cursor.fails_check(piece) for value in cursor._values)
            cursor = following
        return False

    @property
    def allows_many_tokens(self) -> bool:
        if any(value.cursor.allows_many_tokens for value in self._values):
            return True
        if self._partial:
            return False
        free_text_states = self._parser.network.free_text_states
        return any(state in free_text_states for state, _ in self._readings)

    @property
    def characters_left(self) -> int | None:
        return self._only_value and self._only_value.cursor.characters_left

    @property
    def state_key(self) -> Hashable:
        return self._only_value and (self._only_value.entry, self._only_value.cursor.state_key)

    @property
    def free_bytes(self) -> int:
        return self._free_bytes

    @property
    def value_bytes(self) -> int | None:
        return self._only_value and self._only_value.cursor.value_bytes

    @property
    def expected(self) -> Expected:
        """Spellings are looked for after JSON's punctuation, so not where the JSON begins."""
        if self._only_value and self._only_value.start < self._offset:
            return self._only_value.cursor.expected
        return NOTHING_EXPECTED

    def hint(self) -> Hint:
        if self._only_value:
            return self._only_value.cursor.hint()
        is_forced = len(self._readings) == 1 and not self._values
        if self.allows_many_tokens:
            return Hint("ending", b"", is_forced)
        ending = self.ending() or b""
        return Hint("ending", ending[:LONGEST_HINT], is_forced)
