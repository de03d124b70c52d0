"""The check at start passes a right runner in bfloat16, and catches a fault on any one path."""

import pytest
import torch

from castwell.models.loading import probe as probe_module
from castwell.models.loading.probe import Probe
from castwell.models.runners import portable
from castwell.models.runners.capabilities import ACCELERATOR_LIMITS
from castwell.models.runners.cuda.runner import BUCKETS
from castwell.models.runners.cuda.spans import split_spans
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import PAGE_TOKENS, pack_rows
from tests.models.tiny import tiny_family, tiny_model

pytestmark = pytest.mark.model

CONTEXT = 2048


def fault_with(model, change=None):
    """`change` spoils a chunk, or each of a pass's chunks, before the runner gets it."""
    probe = Probe(model, CONTEXT, list(range(3, 23)), [])
    runner = PortableRunner(model, [])
    if change:
        run = runner.run
        runner.run = lambda chunks: run([change(chunk, chunks) for chunk in chunks])
    return probe.fault_of(runner)


def on_wrong_pages(chunk):
    return chunk._replace(pages=chunk.pages[::-1])


def test_a_rope_base_that_is_ten_times_too_small():
    model = tiny_model("llama", torch.bfloat16)
    probe = Probe(model, CONTEXT, list(range(3, 23)), [])
    assert probe.fault_of(PortableRunner(model, [])) is None
    rope = {"rope_type": "default", "rope_theta": model.config.rope_parameters["rope_theta"] / 10}
    faulty = tiny_model("llama", torch.bfloat16, rope_parameters=rope)
    assert probe.fault_of(PortableRunner(faulty, []))


@pytest.mark.parametrize(
    ("is_spoilt", "path"),
    [
        (lambda chunk, chunks: chunk.position + len(chunk.tokens) > PAGE_TOKENS, "a long prompt"),
        (lambda chunk, chunks: len(chunk.tokens) == len(chunk.needs_all_logits) > 1, "a draft"),
        (lambda chunk, chunks: len(chunks) == len(chunk.tokens) == 1, "decoding one row"),
        (lambda chunk, chunks: len(chunks) > len(chunk.tokens), "decoding in a batch"),
    ],
)
def test_a_fault_on_one_path(is_spoilt, path):
    def change(chunk, chunks):
        return on_wrong_pages(chunk) if is_spoilt(chunk, chunks) else chunk

    assert fault_with(tiny_model("llama", torch.bfloat16), change).startswith(path)


def test_a_copy_that_is_not_made(monkeypatch):
    monkeypatch.setattr(PortableRunner, "copy", lambda *_: None)
    assert "copies" in fault_with(tiny_model("llama", torch.bfloat16))


@pytest.mark.parametrize("path", ["eager", "split", "unsplit"])
def test_a_fault_on_a_path_that_only_a_card_has(monkeypatch, path):
    monkeypatch.setattr(probe_module, "_TOKENS_ON_A_CPU", probe_module._TOKENS_ON_A_CARD)
    monkeypatch.setattr(portable, "CPU_LIMITS", ACCELERATOR_LIMITS)

    def change(chunk, chunks):
        rows = pack_rows(chunks)
        is_split = any(split.siblings > 1 for split in split_spans(rows, span_rows=32))
        is_eager = len(rows.tokens) > BUCKETS[-1]
        taken = {"eager": is_eager, "split": is_split and not is_eager, "unsplit": not is_split}
        return chunk._replace(tokens=chunk.tokens[::-1]) if taken[path] else chunk

    assert fault_with(tiny_model("llama", torch.bfloat16), change)


@pytest.mark.parametrize(
    ("window", "wrong_window", "path"), [(24, 25, "a long prompt"), (1024, 1152, "a window's edge")]
)
def test_a_window_that_reaches_too_far(window, wrong_window, path):
    """The text is too short for the wider window, whose edge is reached all the same."""
    sizes = {"max_position_embeddings": CONTEXT, "initializer_range": 0.2}
    model = tiny_model("mistral", torch.bfloat16, sliding_window=window, **sizes)
    probe = Probe(model, CONTEXT, list(range(3, 23)), [])
    assert probe.fault_of(PortableRunner(model, [])) is None
    faulty = tiny_model("mistral", torch.bfloat16, sliding_window=wrong_window, **sizes)
    runner = PortableRunner(faulty, [])
    runner.layout = runner.layout._replace(window=window)
    assert probe.fault_of(runner) == path


@pytest.mark.parametrize("family", ["qwen3_5_text", "lfm2"])
def test_state_that_replays_the_wrong_tokens(family):
    def absorb_rejected(chunk, _):
        return chunk._replace(replayed=8) if chunk.replayed == 3 else chunk

    def replay_none(chunk, _):
        return chunk._replace(replayed=0)

    model = tiny_family(family, torch.bfloat16)
    assert fault_with(model) is None
    assert fault_with(model, absorb_rejected) == "decoding one row"
    assert fault_with(model, replay_none) == "a draft"
