"""The training loop."""

import math
import time
from collections.abc import Callable

import torch
from msgspec.structs import replace

from castwell.models.errors import RequestError, StartError
from castwell.models.loading import hardware
from castwell.models.loading.checkpoint import Pretrained, read_checkpoint
from castwell.models.loading.tokens import context_length, vocabulary_of
from castwell.models.training.adapted import AdaptedModel
from castwell.models.training.checkpoint import Checkpoint
from castwell.models.training.optimizer import Muon
from castwell.models.training.packing import Piece
from castwell.models.training.protocol import Note, Progress, Report, Train
from castwell.models.training.samples import Sample, tokenize
from castwell.models.training.schedule import Schedule

_SECONDS_BETWEEN_SAVES = 30


def train(job: Train, report: Callable[[Report], None]) -> None:
    pretrained = _load(job)
    training, held_out = _samples(job, pretrained, report)
    checked = [Piece(sample.tokens, sample.choices) for sample in held_out]
    model = AdaptedModel(pretrained.model)
    schedule = Schedule(training, job.epochs, model.width)
    optimizer = Muon(model.weights)
    checkpoint = Checkpoint(job.checkpoint, model.weights, optimizer.momenta)
    for loss in checkpoint.load_if_there():
        schedule.finish_step(loss)
    if schedule.steps_done:
        report(Note(f"Resuming after step {schedule.steps_done}"))

    saved_at = time.monotonic()
    while schedule.steps_done < schedule.steps:
        loss = model.add_gradients(schedule.pieces())
        if not math.isfinite(loss):
            raise StartError(f"the loss has become {loss}; set CASTWELL_DTYPE=float32")
        torch.nn.utils.clip_grad_norm_(model.weights.values(), max_norm=1, foreach=True)
        optimizer.step(schedule.learning_rate())
        schedule.finish_step(loss)
        if schedule.is_check_due():
            checkpoint.keep_if_best(model.count_mistakes(checked))
        if schedule.is_check_due() or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
            checkpoint.save(schedule.losses)
            saved_at = time.monotonic()
        report(Progress(schedule.steps_done, schedule.steps, schedule.recent_loss))
    checkpoint.restore_best()
    model.save(job.output)


def _load(job: Train) -> Pretrained:
    settings = replace(job.settings, quantize=None)
    device = hardware.pick_device(settings.device.split(",")[0])
    dtype = hardware.pick_dtype(settings.dtype, device)
    if dtype == torch.float16:  # its gradients would underflow
        dtype = torch.float32
    torch.set_num_threads(settings.threads or hardware.usable_cores())
    return read_checkpoint(settings, device, dtype)


def _samples(
    job: Train, pretrained: Pretrained, report: Callable[[Report], None]
) -> tuple[list[Sample], list[Sample]]:
    """Return those to train on, and those that are held out."""
    model, tokenizer, _ = pretrained
    context = context_length(model.config, job.settings.max_model_len)
    renderer = pretrained.renderer(context)
    vocabulary = vocabulary_of(model, tokenizer, renderer)
    try:
        training, held_out = (
            list(filter(None, (tokenize(each, renderer, vocabulary) for each in exchanges)))
            for exchanges in (job.training, job.held_out)
        )
    except RequestError as error:
        raise StartError(str(error)) from None
    too_long = f"longer than the context of {context:,} tokens"
    if not training:
        raise StartError(f"every row is {too_long}")
    if len(training) < len(job.training):
        count = len(job.training) - len(training)
        report(Note(f"{count:,} rows are left out, as they are {too_long}"))
    return training, held_out
