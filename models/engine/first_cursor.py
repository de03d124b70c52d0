"""Makes the cursor at which a request's text begins, from its constraint and its prompt."""

from functools import partial

from castwell.grammars.cursor import Cursor
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.compiled import Compiled
from castwell.grammars.forms.schema.form import JsonForm
from castwell.grammars.grounding.cursor import QuotingCursor
from castwell.grammars.grounding.mentions import Mentions
from castwell.grammars.values.spellings import Spellings, speaks_of_cents
from castwell.models.engine.groups import Group
from castwell.models.protocol import Generate


def first_cursor(
    group: Group, request: Generate, compiled: Compiled | None, bans: Bans
) -> tuple[Cursor | None, Mentions | None]:
    """For an extraction, also return what its document mentions."""
    if compiled is None or request.constraint is None:
        return None, None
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
        spellings = _spellings(group, request, wants_cents)
        if spellings.prepare(form):
            cursor = spellings.wrap(cursor)
    return cursor, mentions


def _spellings(group: Group, request: Generate, wants_cents: bool) -> Spellings:
    def read_prompt() -> Spellings:
        return Spellings(*request.prompt.callers_texts(), request.values.locale, wants_cents)

    if request.grounding:  # each part is read once, and there may be thousands
        return read_prompt()
    return group.once(("spellings", id(request.prompt), wants_cents), read_prompt)
