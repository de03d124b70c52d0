"""Takes one sequence's tokens from a forward pass: as many of its draft as sampling agrees with, and one more."""

from collections.abc import Callable
from functools import partial
from itertools import chain

from castwell.models.arrays import Logits, TokenIds
from castwell.models.engine.sequence import Generation
from castwell.models.sampling.drafter import Draft, Drafter

LogitsOf = Callable[[int, TokenIds | None], Logits]


def verify(
    generation: Generation,
    draft: Draft,
    drafter: Drafter | None,
    first_output: int,
    logits_of: LogitsOf,
    best: list[list[int]] | None,
) -> bool:
    """Sample at each position in turn, for as long as that gives the draft's token.

    Return whether the text was rolled back instead. `best` are a device's picks for each output.
    """
    guide = generation.guide
    if generation.forced:
        drafter = None
    for index, before in enumerate(draft.cursors):
        drafted = draft.tokens[index] if index < len(draft.tokens) else None
        if guide.over:  # the constraint allows only the empty text
            break
        taken = False
        if generation.scorer:
            generation.scorer.before(guide, logits_of(first_output + index, None))
        ranked = generation.sampler.ranked(guide, partial(logits_of, first_output + index))
        picked = best[first_output + index] if best else []
        for token in (
            [generation.forced[len(guide.tokens)]] if generation.forced else chain(picked, ranked)
        ):
            taken = guide.offer(token, draft.cursors[index + 1] if token == drafted else None)
            if taken or guide.exhausted:
                break
        if not taken and guide.escape():
            return True
        if generation.scorer:
            generation.scorer.after(guide)
        if guide.chose_to_end:
            break
        generation.take_latest()
        if drafter:
            drafter.learn(guide, generation.tenant, before, draft.guesses[index])
        if guide.tokens[-1] != drafted or generation.over:
            break
        generation.computed += 1
    generation.effort.drafted += len(draft.tokens)
    generation.effort.accepted += index
    if drafter:
        drafter.record_turn(index + 1, len(draft.cursors))
    return False
