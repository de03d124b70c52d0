"""Takes a sequence's tokens from a pass: as much of its draft as sampling agrees with, and one."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

from castwell.models.arrays import Logits, TokenIds
from castwell.models.engine.generation import Generation
from castwell.models.sampling.drafter import Draft, Drafter
from castwell.models.sampling.refusals import Contenders


class PassOutputs(NamedTuple):
    logits: Callable[[int, TokenIds | None], Logits]  # as `Runner.logits`
    best_tokens: list[list[int]] | None = None  # for each output, if the device has sampled them
    contenders: Callable[[int], Contenders] | None = None  # as `DeviceSamples.contenders`


def verify(
    generation: Generation,
    draft: Draft,
    drafter: Drafter | None,
    outputs: PassOutputs,
    first_output: int,
) -> bool:
    """Sample position after position, for as long as that gives the draft's token.

    Return whether the text was rolled back instead.
    """
    guide = generation.guide
    if generation.forced:
        drafter = None  # the model did not choose these tokens, so they teach nothing
    accepted = 0
    while not guide.is_finished:  # at the start too, if the constraint allows only the empty text
        was_rolled_back = _take_token(generation, draft, accepted, outputs, first_output + accepted)
        if was_rolled_back:
            return True
        if guide.chose_to_end:
            break
        generation.append_token()
        if drafter:
            before = draft.cursors[accepted]
            drafter.learn(guide, generation.draft_scope, before, draft.proposals[accepted])
        if accepted == len(draft.tokens) or guide.output.tokens[-1] != draft.tokens[accepted]:
            break
        if generation.is_finished:
            break
        accepted += 1
        generation.computed += 1  # the pass has put this token in the KV cache

    generation.stats.drafted += len(draft.tokens)
    generation.stats.accepted += accepted
    if drafter:
        drafter.record_verification(tokens=accepted + 1, rows=len(draft.cursors))
    return False


def _take_token(
    generation: Generation, draft: Draft, index: int, outputs: PassOutputs, output: int
) -> bool:
    """Have the guide take a token or end the text. Return whether it rolled back instead."""
    guide = generation.guide
    if generation.scorer:
        generation.scorer.before_token(outputs.logits(output, None))

    drafted = draft.tokens[index] if index < len(draft.tokens) else None
    is_taken = False
    for token in _candidates(generation, outputs, output):
        after = draft.cursors[index + 1] if token == drafted else None
        is_taken = guide.offer(token, after)
        if is_taken or guide.is_stuck:
            break
    grounder = generation.grounder
    if not is_taken and guide.recover():
        if grounder:
            grounder.follow_rollback()
        return True
    if grounder and not guide.chose_to_end:
        return grounder.review()

    if generation.scorer:
        generation.scorer.after_token()
    return False


def _candidates(generation: Generation, outputs: PassOutputs, output: int) -> Iterable[int]:
    guide = generation.guide
    if generation.forced:
        return [generation.forced[len(guide.output.tokens)]]
    if generation.grounder:
        return generation.grounder.candidates(partial(outputs.logits, output))
    sampler = generation.sampler
    ranked = sampler.ranked(guide, partial(outputs.logits, output))
    if outputs.best_tokens is None:
        return ranked
    if sampler.truncates and outputs.contenders and not guide.allows_any_text:
        is_sound = sampler.are_all_allowed(outputs.contenders(output), guide)
        if not is_sound:  # the device knows only the mask
            return ranked
    return chain(outputs.best_tokens[output], ranked)
