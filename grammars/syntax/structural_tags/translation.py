"""Turns a structural tag into a grammar."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec import Raw

from castwell.grammars import limits
from castwell.grammars.automata.determinize import self_contained
from castwell.grammars.automata.elimination import as_regex, without_automata
from castwell.grammars.automata.expr import (
    ANY_CHAR,
    EMPTY,
    ROOT,
    Call,
    Expr,
    Grammar,
    Repeat,
    Rules,
    Text,
    alt,
    optional,
    seq,
)
from castwell.grammars.constraint import ConstraintError, TooComplexError
from castwell.grammars.syntax.embedding import EmbedSchema, prefixed
from castwell.grammars.syntax.gbnf import parse_gbnf
from castwell.grammars.syntax.lark import parse_lark
from castwell.grammars.syntax.regex import parse_regex
from castwell.grammars.syntax.structural_tags import formats
from castwell.grammars.syntax.structural_tags.formats import read, read_format, refusal
from castwell.grammars.syntax.structural_tags.free_text import free_text, text_without

_MAX_JSON_WHITESPACE = 1 + limits.INDENT  # a line break, and the indent after it


def parse_structural_tag(source: str, embed_schema: EmbedSchema) -> Grammar:
    """Take either shape: the one with a `format`, or the legacy one with `structures`."""
    translator = _Translator(embed_schema)
    top = read(Raw(source), formats.Top, "")
    if top.structures is not None:
        body = translator.legacy(top.structures, top.triggers)
    elif top.format != formats.Top().format:
        body = translator.translate(top.format, _Place("/format"))
    else:
        raise refusal("", "it needs a `format`, or `structures` and `triggers`")
    return Grammar(translator.rules | {ROOT: body}, translator.sketch | {ROOT: body})


class _Place(NamedTuple):
    """Where a format stands."""

    pointer: str
    ends: tuple[str, ...] = ()  # of the nearest tag around it, which its free text must not have
    depth: int = 0

    def inside(self, *steps: str | int) -> _Place:
        return _Place("/".join(map(str, (self.pointer, *steps))), self.ends, self.depth + 1)


class _Tag(NamedTuple):
    begin: str
    rest: Call
    pointer: str

    @property
    def whole(self) -> Expr:
        return seq(Text(self.begin), self.rest)


@contextmanager
def _blamed_on(pointer: str) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        raise refusal(pointer, str(error), type(error)) from None


class _Translator:
    """An expression that it returns serves both the rules and the sketch, which share names."""

    def __init__(self, embed_schema: EmbedSchema) -> None:
        self._embed_schema = embed_schema
        self.rules: Rules = {}
        self.sketch: Rules = {}

    def legacy(self, structures: list[Raw], triggers: list[str]) -> Expr:
        tags = []
        for index, source in enumerate(structures):
            pointer = f"/structures/{index}"
            structure = read(source, formats.Structure, pointer)
            rest = seq(self._schema(structure.schema, f"{pointer}/schema"), Text(structure.end))
            tags.append(_Tag(structure.begin, self._add_rule(pointer, rest), pointer))
        return self._free_text("", [], _by_trigger(tags, triggers), loops=True)

    def translate(self, source: Raw, place: _Place) -> Expr:
        if place.depth > limits.NESTING:
            raise TooComplexError(f"the structural tag is nested more than {limits.NESTING} deep")
        given = read_format(source, place.pointer)
        match given:
            case formats.ConstString(value):
                return Text(value)
            case formats.JsonSchema():
                _check_is_plain_json(given, place.pointer)
                return self._schema(given.json_schema, f"{place.pointer}/json_schema")
            case formats.AnyText():
                return self._any_text(given, place)
            case formats.InnerGrammar():
                return self._grammar(given, f"{place.pointer}/grammar")
            case formats.Regex(pattern):
                return self._regex(pattern, f"{place.pointer}/pattern")
            case formats.Sequence(elements):
                return seq(*self._elements(elements, place))
            case formats.Or(elements):
                return alt(*self._elements(elements, place))
            case formats.Tag():
                return self._tag(given, place).whole
            case formats.TriggeredTags():
                return self._triggered_tags(given, place)
            case formats.TagsWithSeparator():
                return self._tags_with_separator(given, place)
            case formats.Repeat():
                return self._repeat(given, place)
            case formats.Dispatch():
                return self._dispatch(given, place)

    def _add_rule(self, pointer: str, body: Expr, sketch: Expr | None = None) -> Call:
        """A rule is named for its format, which is what a message then calls it."""
        name = f"#{pointer}"
        self.rules[name] = body
        self.sketch[name] = sketch or body
        return Call(name)

    def _elements(self, elements: list[Raw], place: _Place) -> list[Expr]:
        translated = []
        for index, element in enumerate(elements):
            translated.append(self.translate(element, place.inside("elements", index)))
        return translated

    def _schema(self, source: Raw, pointer: str) -> Call:
        text = bytes(source).decode()
        if text.startswith('"'):  # the legacy shape may hold a schema as a string
            text = msgspec.json.decode(source, type=str)
        with _blamed_on(pointer):
            return self._embed_schema(text)

    def _regex(self, pattern: str, pointer: str) -> Call:
        with _blamed_on(pointer):
            expr = parse_regex(pattern)
            return self._add_rule(pointer, self_contained(expr), sketch=expr)

    def _grammar(self, given: formats.InnerGrammar, pointer: str) -> Call:
        with _blamed_on(pointer):
            if given.syntax == "lark":
                grammar = parse_lark(given.grammar, self._embed_schema)
            else:
                grammar = parse_gbnf(given.grammar)
        prefix = f"#{pointer} "
        self.rules |= prefixed(grammar.rules, prefix)
        self.sketch |= prefixed(grammar.sketch, prefix)
        return Call(prefix + ROOT)

    def _repeat(self, given: formats.Repeat, place: _Place) -> Expr:
        if 0 <= given.max < given.min:
            raise refusal(f"{place.pointer}/max", "the maximum is below the minimum")
        content = self.translate(given.content, place.inside("content"))
        max_count = None if given.max < 0 else given.max
        return Repeat(self._add_rule(place.pointer, content), given.min, max_count)

    def _tag(self, given: formats.Tag, place: _Place) -> _Tag:
        if isinstance(given.begin, dict):
            raise refusal(f"{place.pointer}/begin", "the format `token` is not supported")
        if isinstance(given.end, dict):
            raise refusal(f"{place.pointer}/end", "the format `token` is not supported")
        ends = [given.end] if isinstance(given.end, str) else given.end
        inside = place.inside("content")._replace(ends=tuple(filter(None, ends)))
        rest = seq(self.translate(given.content, inside), alt(*map(Text, ends)))
        return _Tag(given.begin, self._add_rule(place.pointer, rest), place.pointer)

    def _tags(self, sources: list[Raw], place: _Place) -> list[_Tag]:
        tags = []
        for index, source in enumerate(sources):
            inside = place.inside("tags", index)
            given = read_format(source, inside.pointer)
            if not isinstance(given, formats.Tag):
                raise refusal(inside.pointer, "expected the format `tag`")
            tags.append(self._tag(given, inside))
        return tags

    def _tags_with_separator(self, given: formats.TagsWithSeparator, place: _Place) -> Expr:
        tags = self._tags(given.tags, place)
        any_tag = self._add_rule(place.pointer, alt(*(tag.whole for tag in tags)))
        listed: Expr = any_tag
        if not given.stop_after_first:
            listed = seq(any_tag, Repeat(seq(Text(given.separator), any_tag)))
        return listed if given.at_least_one else optional(listed)

    def _triggered_tags(self, given: formats.TriggeredTags, place: _Place) -> Expr:
        """With `at_least_one`, the text begins with a tag."""
        tags = self._tags(given.tags, place)
        triggered = _by_trigger(tags, given.triggers)
        any_tag = alt(*(tag.whole for tag in tags))
        if given.at_least_one and given.stop_after_first:
            return any_tag
        excluded = [*given.excludes, *place.ends]
        text = self._free_text(place.pointer, excluded, triggered, not given.stop_after_first)
        return seq(any_tag, text) if given.at_least_one else text

    def _dispatch(self, given: formats.Dispatch, place: _Place) -> Expr:
        sequels: dict[str, list[Expr]] = {}
        for index, (trigger, source) in enumerate(given.rules):
            sequel = self.translate(source, place.inside("rules", index, 1))
            sequels.setdefault(trigger, []).append(sequel)
        return self._free_text(place.pointer, given.excludes, sequels, given.loop)

    def _any_text(self, given: formats.AnyText, place: _Place) -> Expr:
        if given.max_tokens is not None:
            message = "`max_tokens` is not supported on a format; use `max_chars`"
            raise refusal(f"{place.pointer}/max_tokens", message)
        excluded = [*given.excludes, *place.ends]
        if not excluded:
            return Repeat(ANY_CHAR, 0, given.max_chars)
        with _blamed_on(place.pointer):
            text = text_without(excluded, given.max_chars)
            sketch = without_automata(text_without(excluded, max_length=None))
        return self._add_rule(place.pointer, text, sketch)

    def _free_text(
        self, pointer: str, excluded: list[str], sequels: dict[str, list[Expr]], loops: bool
    ) -> Call:
        """A trigger that has no sequel cannot be written."""
        excluded = excluded + [trigger for trigger in sequels if not sequels[trigger]]
        triggered: dict[str, Expr] = {}
        for index, (trigger, options) in enumerate(sequels.items()):
            if options:
                triggered[trigger] = self._add_rule(f"{pointer} trigger {index}", alt(*options))
        with _blamed_on(pointer):
            graph = free_text(excluded, triggered, loops)
        # Each state is a rule that may end, or call the next as its last step.
        states = [Call(f"#{pointer} state {state}") for state in range(len(graph))]
        for state, edges in zip(states, graph, strict=True):
            steps = [seq(expr, states[target]) for expr, target in edges]
            self.rules[state.rule] = alt(EMPTY, *steps)
        return self._add_rule(pointer, states[0], as_regex(graph, accepting=range(len(graph))))


def _by_trigger(tags: list[_Tag], triggers: list[str]) -> dict[str, list[Expr]]:
    """Return the rest of each tag that a trigger begins."""
    sequels: dict[str, list[Expr]] = {trigger: [] for trigger in triggers}
    for tag in tags:
        matching = [trigger for trigger in sequels if tag.begin.startswith(trigger)]
        if not matching:
            raise refusal(f"{tag.pointer}/begin", "it begins with none of the `triggers`")
        trigger = min(matching, key=len)
        sequels[trigger].append(seq(Text(tag.begin.removeprefix(trigger)), tag.rest))
    return sequels


def _check_is_plain_json(given: formats.JsonSchema, pointer: str) -> None:
    if given.style != "json":
        raise refusal(f"{pointer}/style", 'only the `style` "json" is supported')
    if given.excludes:
        raise refusal(f"{pointer}/excludes", "`excludes` is not supported on a schema")
    limit = given.max_whitespace_cnt
    if limit is not None and limit < _MAX_JSON_WHITESPACE:
        message = f"a `max_whitespace_cnt` below {_MAX_JSON_WHITESPACE} is not supported"
        raise refusal(f"{pointer}/max_whitespace_cnt", message)
