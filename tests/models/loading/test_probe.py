"""The check at start passes a right runner in bfloat16, and catches a fault on any one path."""

import pytest
import torch

from castwell.models.loading.probe import Probe
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import PAGE_TOKENS
from tests.models.tiny import tiny_model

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
