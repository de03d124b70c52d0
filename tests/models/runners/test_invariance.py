"""The manual's promise about seeds rests on this."""

import numpy as np
import pytest
import torch

from castwell.models.runners.cpu.features import HAS_BFLOAT16
from castwell.models.runners.cpu.runner import CpuRunner
from castwell.models.runners.protocol import CacheSize, Chunk
from tests.models.runners.support import GEMMA4, QWEN3_5
from tests.models.tiny import CONTEXT, tiny_model

pytestmark = pytest.mark.model


@pytest.mark.parametrize("dtype", [torch.float32] + [torch.bfloat16] * HAS_BFLOAT16)
@pytest.mark.parametrize(
    ("family", "options"), [("llama", {}), ("qwen3_5_text", QWEN3_5), ("gemma4_text", GEMMA4)]
)
def test_the_tuned_cpu_path_gives_the_same_bits_in_any_batch(family, options, dtype):
    runner = CpuRunner(tiny_model(family, dtype, **options), CONTEXT, threads=2, adapters=[])
    runner.allocate(CacheSize.of_each(9))
    text = list(range(3, 203))
    runner.run([Chunk(text, 0, [0, 1, 2, 3], [True])])
    alone = runner.logits(0, None).copy()

    chunk = Chunk(text[:77], 0, [4, 5, 6, 7], [], state=1)
    other = Chunk(text[:9], 0, [8], [])
    runner.run([chunk])
    runner.run([other, chunk._replace(tokens=text[77:197], position=77, needs_all_logits=[True])])
    draft = chunk._replace(tokens=[*text[197:], 7], position=197, needs_all_logits=[True] * 4)
    runner.run([other, draft._replace(replayed=1)])
    np.testing.assert_array_equal(runner.logits(2, None), alone)
    runner.run(
        [chunk._replace(tokens=text[199:], position=199, needs_all_logits=[True], replayed=2)]
    )
    np.testing.assert_array_equal(runner.logits(0, None), alone)
