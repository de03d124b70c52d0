"""Keeps each sequence's recurrent state in its slot, as `Chunk` describes."""

from collections.abc import Hashable

import torch

from castwell.models.runners.protocol import MAX_OUTPUTS_WITH_STATE, Chunk
from castwell.models.runners.recurrence import Recurrence
from castwell.models.runners.stock import RecurrenceSample

States = dict[Hashable, torch.Tensor]  # each has slots first


def empty_slot(sample: RecurrenceSample) -> dict[Hashable, torch.Tensor]:
    """Return what a slot holds for one recurrence: its state, and inputs to replay."""
    recurrence, inputs = sample
    tensors = {_state_name(recurrence): recurrence.empty_state(inputs)}
    for number, rows in enumerate(inputs):
        shape = MAX_OUTPUTS_WITH_STATE, *rows.shape[1:]
        tensors[_input_name(recurrence, number)] = rows.new_zeros(shape)
    return tensors


def recur_in_slots(
    states: States, chunks: list[Chunk], recurrence: Recurrence, inputs: list[torch.Tensor]
) -> torch.Tensor:
    """With its first two arguments given, this is a `Recur`."""
    results = []
    start = 0
    for chunk in chunks:
        end = start + len(chunk.tokens)
        results.append(_recur(states, chunk, recurrence, [rows[start:end] for rows in inputs]))
        start = end
    return torch.cat(results)


def _recur(
    states: States, chunk: Chunk, recurrence: Recurrence, inputs: list[torch.Tensor]
) -> torch.Tensor:
    state = states[_state_name(recurrence)][chunk.state]
    kept = [states[_input_name(recurrence, number)][chunk.state] for number in range(len(inputs))]
    if chunk.position == 0:
        state.zero_()
    first_output = len(chunk.tokens) - len(chunk.needs_all_logits)
    results = []
    if chunk.replayed or first_output:
        absorbed = [
            torch.cat([earlier[: chunk.replayed], rows[:first_output]])
            for earlier, rows in zip(kept, inputs, strict=True)
        ]
        result, next_state = recurrence.scan(state, absorbed)
        state.copy_(next_state)
        results.append(result[chunk.replayed :])
    if chunk.needs_all_logits:
        outputs = [rows[first_output:] for rows in inputs]
        result, _ = recurrence.scan(state, outputs)
        results.append(result)
        for target, rows in zip(kept, outputs, strict=True):
            # A profile run has more outputs than a slot keeps, and replays none.
            target[: len(rows)] = rows[:MAX_OUTPUTS_WITH_STATE]
    return torch.cat(results)


def _state_name(recurrence: Recurrence) -> Hashable:
    return recurrence.layer, recurrence.kind


def _input_name(recurrence: Recurrence, number: int) -> Hashable:
    return recurrence.layer, recurrence.kind, number
