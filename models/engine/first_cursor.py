"""Makes the cursor at which a request's text begins, from its constraint and its prompt."""

import time
from functools import partial
from typing import NamedTuple

from castwell.grammars.constraint import TooComplexError
from castwell.grammars.cursor import Cursor, FreeCursor
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.compiled import Compiled
from castwell.grammars.decoding.quoted import QuotedCursor
from castwell.grammars.decoding.seam import going_on_from
from castwell.grammars.forms.schema.form import JsonForm
from castwell.grammars.grounding.cursor import QuotingCursor
from castwell.grammars.grounding.mentions import Mentions
from castwell.grammars.values.spellings import Spellings, speaks_of_cents
from castwell.models.chat.prompt import TokenizedPrompt, TokenPrompt
from castwell.models.engine.groups import Group
from castwell.models.errors import RequestError
from castwell.models.protocol import Generate

_READING_SECONDS = 1.0  # of processor time, for a cursor to read the caller's text
_CHUNK_BYTES = 16
_QUOTED_BYTES = 40


class Start(NamedTuple):
    cursor: Cursor | None = None
    mentions: Mentions | None = None  # of an extraction's document
    given: bytes = b""  # the caller's text, which the cursor has read


def first_cursor(
    group: Group, request: Generate, prompt: TokenizedPrompt, compiled: Compiled | None, bans: Bans
) -> Start:
    begun = request.begun_text.encode()
    if compiled is None or request.constraint is None:
        if begun.endswith(b" "):
            return Start(going_on_from(b" ", bans.guard(FreeCursor())), given=b" ")
        return Start()
    if request.prefill.quoting:
        return Start(QuotedCursor.at_start(request.prefill.quoting, bans.guard(compiled.start)))

    form = compiled.form
    cursor = compiled.start
    source = request.constraint.source
    wants_cents = group.once(("cents", source), partial(speaks_of_cents, source))
    mentions = None
    if request.grounding and isinstance(form, JsonForm):
        kinds = {kind for expected in form.all_expected() for kind, _ in expected}
        document = request.prompt.document or ""
        mentions = Mentions(document, request.values.locale, kinds, wants_cents)
        cursor = QuotingCursor(form.graph, mentions.stretches)
    cursor = bans.guard(cursor)
    if request.values.convert:
        spellings = _spellings(group, request, prompt, wants_cents)
        if spellings.prepare(form):
            cursor = spellings.wrap(cursor)
    if begun:
        return group.once(
            ("begun", id(request.prompt), bans), partial(_after, begun, cursor, compiled, bans)
        )
    return Start(cursor, mentions)


def _spellings(
    group: Group, request: Generate, prompt: TokenizedPrompt, wants_cents: bool
) -> Spellings:
    def read_prompt() -> Spellings:
        if isinstance(request.prompt, TokenPrompt):
            text = prompt.data.decode(errors="replace")
            return Spellings([], [text], request.values.locale, wants_cents)
        return Spellings(*request.prompt.callers_texts(), request.values.locale, wants_cents)

    if request.grounding:  # each part is read once, and there may be thousands
        return read_prompt()
    return group.once(("spellings", id(request.prompt), wants_cents), read_prompt)


def _after(begun: bytes, cursor: Cursor, compiled: Compiled, bans: Bans) -> Start:
    """What the caller has begun is the start of the constrained text, or else leads up to it."""
    plain, length = _read(compiled.start, begun)
    if plain is None:
        has_brackets = b"{" in begun or b"[" in begun
        if has_brackets and isinstance(compiled.form, JsonForm):
            near = begun[max(length - _QUOTED_BYTES, 0) : length].decode(errors="ignore")
            cause = f"the message to continue breaks the schema by the end of `{near}`"
            message = f"{cause}; it must begin a JSON text, with keys in the schema's order"
            raise RequestError("invalid_request", message, "messages")
        return Start(cursor)

    after, _ = _read(cursor, begun)
    if after:
        after = going_on_from(begun, after)
    if after is None:  # the caller's text can be neither banned nor converted
        after = going_on_from(begun, bans.guard(plain))
    return Start(after, given=begun)


def _read(cursor: Cursor, text: bytes) -> tuple[Cursor | None, int]:
    """Return the cursor after the text, and how far it read before it knew."""
    deadline = time.thread_time() + _READING_SECONDS
    for start in range(0, len(text), _CHUNK_BYTES):
        following = cursor.advance(text[start : start + _CHUNK_BYTES])
        if following is None:
            return None, start + _CHUNK_BYTES
        if time.thread_time() > deadline:
            raise TooComplexError("following the message to continue takes too long")
        cursor = following
    return cursor, len(text)
