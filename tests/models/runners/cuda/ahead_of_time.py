"""Compiles what the CUDA runner launches at real models' head sizes. This needs no card.

    python -m tests.models.runners.cuda.ahead_of_time [--all]

Every launch is compiled for sm_89, which has the least shared memory. For sm_80 and sm_90 each
kernel's first launch is, or with --all every one.
"""

import sys
from contextlib import contextmanager
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from castwell.models.loading.checkpoint import quantize
from castwell.models.runners.cuda import runner as cuda_runner
from castwell.models.runners.cuda.sampler_kernel import score
from castwell.models.runners.protocol import CacheSize, Chunk
from tests.models.runners.support import GEMMA4, QWEN3_5
from tests.models.tiny import STOCK_FAMILIES, tiny_model

SHARED_MEMORY = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}
CONTEXT = 4096
WIDE_GEMMA4 = GEMMA4 | {
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "global_head_dim": 512,
    "num_hidden_layers": 2,
    "layer_types": GEMMA4["layer_types"][:2],
    "num_kv_shared_layers": 0,
}
LATENT = {"qk_rope_head_dim": 64, "head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}


def models(is_all):
    yield tiny_model("gemma4_text", torch.bfloat16, **WIDE_GEMMA4)
    model = tiny_model("qwen3_5_text", torch.bfloat16, **QWEN3_5 | {"linear_key_head_dim": 128})
    quantize(model)
    yield model
    yield tiny_model("gpt_oss", torch.float16, **STOCK_FAMILIES["gpt_oss"])
    if is_all:
        yield tiny_model("gemma4_text", torch.float32, **WIDE_GEMMA4)
        yield tiny_model("gemma4_text", torch.bfloat16, **GEMMA4)
        yield tiny_model("gemma2", torch.bfloat16, head_dim=256, hidden_size=5120)
        yield tiny_model("deepseek_v3", torch.bfloat16, **STOCK_FAMILIES["deepseek_v3"] | LATENT)
        for family in "granitemoehybrid", "lfm2", "lfm3", "llama4_text", "qwen3_next":
            yield tiny_model(family, torch.bfloat16, **STOCK_FAMILIES[family])
        yield tiny_model("qwen2_moe", torch.float32, **STOCK_FAMILIES["qwen2_moe"], head_dim=128)


class AbsentCard:
    """All that Triton asks of a driver before it launches a kernel."""

    capability = 89

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, _device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


@contextmanager
def noting_launches():
    """Nothing is compiled or run. Launches that one compilation would serve are noted once."""
    launches = {}
    run = triton.JITFunction.run
    keys = []

    def note(kernel, *arguments, **options):
        options["warmup"] = True
        run(kernel, *arguments, **options)
        launches[kernel.__name__, keys.pop()] = kernel, arguments, options

    def skip_compiling(key, **_):
        keys.append(key)
        return True

    with patch.object(triton.JITFunction, "run", note), triton.knobs.runtime.scope():
        triton.knobs.runtime.jit_cache_hook = skip_compiling
        yield launches


def launches_of(model):
    """Return those of a long pass, having checked that no pass needs more than the start did."""
    runner = cuda_runner.CudaRunner(model, CONTEXT, [])
    runner.allocate(CacheSize.of_each(1))

    def run(*row_counts):
        with noting_launches() as launches:
            for rows in row_counts:
                runner.run([Chunk([1] * rows, 0, [0] * 9, [True])])
        return launches

    at_start = run(*cuda_runner.BUCKETS)
    runner._graphs.clear()
    assert run(1, 3, 5, 7, 10, 17, 67, 70).keys() <= at_start.keys()
    return run(67)


def sampler_launches():
    floats = torch.empty(4)
    integers = torch.empty(4, dtype=torch.int64)
    with noting_launches() as launches:
        score[1, 1](
            floats, integers.int(), integers, floats, floats, integers, floats, 151936, 2048
        )
    return launches


def main():
    is_all = "--all" in sys.argv
    card = AbsentCard()
    triton.runtime.driver.set_active(card)
    cuda_runner.BUCKETS = tuple(bucket for bucket in cuda_runner.BUCKETS if bucket <= 64)
    launches = sampler_launches()
    for model in models(is_all):
        launches |= launches_of(model)
    for card.capability, shared_memory in SHARED_MEMORY.items():
        names = set()
        for (name, key), (kernel, arguments, options) in launches.items():
            if is_all or card.capability == 89 or name not in names:
                compiled = kernel.run(*arguments, **options)
                assert compiled.asm["cubin"]
                assert compiled.metadata.shared <= shared_memory, (key, compiled.metadata.shared)
                names.add(name)
        print(card.capability, *sorted(names))


if __name__ == "__main__":
    main()
