import torch

from castwell.models.engine import step_loop
from castwell.models.loading.profile_run import max_outputs, profile_run
from castwell.models.protocol import WorkerSettings
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import MAX_DRAFT_ROWS, MAX_OUTPUTS_WITH_STATE, CacheSize
from tests.models.tiny import CONTEXT, tiny_model


def test_without_drafts_only_scored_choices_add_outputs():
    scored = MAX_DRAFT_ROWS // step_loop._SCORED_DRAFT_DIVISOR
    assert max_outputs(WorkerSettings(max_num_seqs=8, drafts=False)) == 8 + scored
    assert max_outputs(WorkerSettings(max_num_seqs=8)) == 8 + MAX_DRAFT_ROWS


def test_the_portable_path_is_profiled_at_the_end_of_its_context(monkeypatch):
    runner = PortableRunner(tiny_model("llama"), [])
    runner.allocate(CacheSize.of_each(1))
    chunks = []
    run = runner.run
    monkeypatch.setattr(runner, "run", lambda given: (chunks.extend(given), run(given)))
    profile_run(runner, torch.device("cpu"), CONTEXT, prefill_rows=100, outputs=40)
    assert (chunks[0].position, len(chunks[0].tokens)) == (CONTEXT - 100, 100)
    assert len(runner.all_logits) >= 40
    assert max(len(chunk.needs_all_logits) for chunk in chunks) <= MAX_OUTPUTS_WITH_STATE
