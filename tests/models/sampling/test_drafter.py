"""What the drafter proposes, in what order, and how far it drafts."""

import gc
import json

import pytest

from castwell.grammars.constraint import Constraint
from castwell.grammars.cursor import FreeCursor
from castwell.grammars.decoding.guide import Guide
from castwell.models.sampling.drafter import Drafter
from castwell.models.sampling.history import MAX_COUNT, History, TokenCounts
from castwell.models.sampling.prompt_lookup import look_up
from castwell.models.sampling.proposals import AcceptanceRates, Proposer
from tests.support import record

CITY = Constraint("json", json.dumps(record(city={"type": "string"}, size={"enum": ["s", "xl"]})))
PROMPT = b"We met in Santa Cruz, and left."


@pytest.fixture
def compiled(compile_constraint):
    return compile_constraint(CITY)


@pytest.fixture
def rank(compiled, vocabulary):
    """Return the texts that are proposed after a text, likeliest first."""
    default = Proposer(vocabulary)

    def ranked(text, counts=None, proposer=default):
        proposals = proposer.propose(compiled.start.advance(text), bytearray(PROMPT + text), counts)
        return [vocabulary.tokens[proposal.token] for proposal in proposals]

    return ranked


def counted(*tokens):
    counts = TokenCounts()
    for token in tokens:
        counts.add(token)
    return counts


def write(drafter, compiled, vocabulary, text, tenant=0):
    guide = Guide(compiled, vocabulary, 99)
    for token in vocabulary.encode(text):
        before = guide.output.cursor
        proposals = drafter.draft(guide, tenant, PROMPT, 1, 0).proposals[0]
        assert guide.offer(token)
        drafter.learn(guide, tenant, before, proposals)


def drafted(drafter, guide, vocabulary, min_chance, max_tokens=20):
    tokens = drafter.draft(guide, 0, PROMPT, min_chance, max_tokens).tokens
    return b"".join(vocabulary.tokens[token] for token in tokens)


def test_a_hint_s_token_runs_on_over_the_next_hints(rank):
    assert rank(b"")[0] == b'{"'
    assert rank(b'{"city')[0] == b'":'


def test_in_a_value_copying_comes_before_closing(rank):
    assert rank(b'{"city": "Santa') == [b" Cruz", b'",']


def test_closing_comes_first_once_such_copies_have_failed(rank, compiled, vocabulary):
    proposer = Proposer(vocabulary)
    text = b'{"city": "Santa Cruz'
    assert rank(text, proposer=proposer) == [b",", b'",']
    for proposal in proposer.propose(compiled.start.advance(text), bytearray(PROMPT + text), None):
        proposer.rates.record(proposal, sampled=vocabulary.encode(b'",')[0])
    assert rank(text, proposer=proposer) == [b'",', b","]
    assert rank(b'{"city": "Santa', proposer=proposer)[0] == b" Cruz"  # a word follows there


def test_history_outranks_the_hint_and_when_sure_stands_alone(rank, vocabulary):
    text = b'{"city": "", "size": "'
    (extra,) = vocabulary.encode(b"x")
    assert rank(text)[0] == b"s"
    first, *others = rank(text, counted(extra))
    assert first == b"x"
    assert b"s" in others
    assert rank(text, counted(*[extra] * 8)) == [b"x"]


def test_a_rate_moves_from_its_prior_and_follows_the_traffic():
    rates = AcceptanceRates()
    proposal = rates.proposal(7, "category", prior=0.3)
    assert proposal.chance == 0.3
    for sampled in [7] * 4 * MAX_COUNT + [8] * 2 * MAX_COUNT:
        rates.record(proposal, sampled)
    assert rates.proposal(7, "category", prior=0.3).chance < 0.1


def test_free_text_is_never_remembered(compiled, vocabulary):
    history = History()
    before = compiled.start.advance(b'{"city": "')
    history.add(before, vocabulary.encode(b"Oslo")[0], before.advance(b"Oslo"))
    assert history.counts_at(before).total == 1
    assert history.counts_at(before).commonest() == (None, 0)


def test_a_copy_stops_at_a_special_token(vocabulary):
    copied = look_up(bytearray(b"one two three four\0 one two three"), FreeCursor(), vocabulary)
    assert vocabulary.tokens[copied.token] == b" four"
    stopped = look_up(bytearray(b"one two three\0four one two three"), FreeCursor(), vocabulary)
    assert stopped.token is None


def test_a_draft_takes_up_the_model_s_layout_and_keeps_within_its_bounds(compiled, vocabulary):
    drafter = Drafter(vocabulary, pass_rows=10)
    for _ in range(10):
        write(drafter, compiled, vocabulary, b'{\n  "city": "Oslo",\n  "size": "xl"\n}')
    guide = Guide(compiled, vocabulary, 99)
    assert drafted(drafter, guide, vocabulary, 0.8) == b'{\n  "city": "'
    assert drafted(drafter, guide, vocabulary, 0.8, max_tokens=1) == b"{"
    assert drafted(drafter, guide, vocabulary, 1) == b""


def test_a_history_goes_when_its_constraint_does(compile_constraint, vocabulary):
    drafter = Drafter(vocabulary, pass_rows=10)
    compiled = compile_constraint(CITY)
    write(drafter, compiled, vocabulary, b'{"city": "Oslo"')
    assert len(drafter._histories) == 1
    del compiled
    gc.collect()
    assert not drafter._histories


def test_a_fuller_batch_asks_more_of_a_draft(vocabulary):
    drafter = Drafter(vocabulary, pass_rows=10)
    assert drafter.min_chance(1) < drafter.min_chance(16) < drafter.min_chance(128) < 1
