"""Times the CUDA path on real configurations with random weights: python -m benchmarks.gpu [--tiny]

--tiny takes a toy model, and with TRITON_INTERPRET=1 needs no card. It only shows that this script runs.
"""

import json
import statistics
import sys
import time

import torch
import xgrammar
from transformers import AutoConfig, AutoModelForCausalLM
from xgrammar.contrib.hf import LogitsProcessor

from benchmarks.workloads import STRING, record
from castwell.grammars.constraint import Constraint
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.protocol import Sampling
from castwell.models.runners.cuda.runner import GpuRunner
from castwell.models.runners.cuda.sampler import CudaSampler
from castwell.models.runners.protocol import Chunk
from tests.models.synthetic import byte_level_tokenizer, compiler_for, step_loop_with

TINY = "--tiny" in sys.argv
DEVICE = torch.device("cuda" if torch.cuda.is_available() or not TINY else "cpu")
FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
MODELS = (
    {"toy": (64, 64, 1, 2, 1)}
    if TINY
    else {"Qwen3-1.7B": (2048, 6144, 28, 16, 8), "Qwen3-8B": (4096, 12288, 36, 32, 8)}
)
TOKENS, BATCH, STEPS, PROMPT, REPEATS = (300, 2, 4, 4, 1) if TINY else (151936, 256, 64, 128, 20)
PAGES = 4 * BATCH
SCHEMA = json.dumps(
    record(
        **{
            f"f{i}": {"type": "boolean"} if i % 2 else {**STRING, "maxLength": 24}
            for i in range(40)
        }
    )
)


def seconds(action, repeats=REPEATS):
    def once():
        started = time.perf_counter()
        action()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def step_seconds(runner, vocabulary, compiled, batch, pass_seconds):
    """Return the time in which every sequence gets a token. That takes two steps when the batch goes in halves."""
    requests = [
        ([3 + row % 250] * PROMPT, compiled, Sampling(seed=row), 2000) for row in range(batch)
    ]
    step_loop = step_loop_with(
        runner,
        PAGES,
        vocabulary,
        requests,
        device_sampler=CudaSampler(runner),
        pass_seconds=pass_seconds,
    )
    generations = list(step_loop._generations.values())

    def advance(tokens):
        while any(len(each.guide.output.tokens) < tokens and not each.over for each in generations):
            step_loop.step()
        return sum(len(each.guide.output.tokens) for each in generations)

    before = advance(2)
    return seconds(lambda: advance(2 + STEPS), 1) * batch / (advance(0) - before)


def generate_seconds(model, vocabulary, batch):
    info = xgrammar.TokenizerInfo(vocabulary.tokens, stop_token_ids=[2])
    grammar = xgrammar.GrammarCompiler(info).compile_json_schema(SCHEMA)
    prompts = torch.full((batch, PROMPT), 5, device=DEVICE)

    def generate(tokens):
        options = {"max_new_tokens": tokens, "do_sample": True, "top_k": 0, "pad_token_id": 0}
        return seconds(
            lambda: model.generate(prompts, logits_processor=[LogitsProcessor(grammar)], **options),
            1,
        )

    generate(2)
    return (generate(STEPS + 1) - generate(1)) / STEPS


def measure(name, sizes, vocabulary, compiled):
    config = AutoConfig.for_model(
        "qwen3", vocab_size=TOKENS, **dict(zip(FIELDS, sizes, strict=True))
    )
    with DEVICE:
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.float32 if TINY else torch.bfloat16
        ).eval()
    baselines = {batch: generate_seconds(model, vocabulary, batch) for batch in (1, BATCH)}
    runner = GpuRunner(model, 4096)
    runner.allocate(PAGES)
    size = sum(p.nbytes for p in model.parameters()) - model.model.embed_tokens.weight.nbytes
    read = seconds(torch.ones(size // 4, device=DEVICE).sum)
    print(f"{name}: reading the weights once takes {read * 1e3:.2f} ms")
    passes = {}
    for draft in (0, 3) if TINY else (0, 3, 7, 15, 31, 63):
        chunk = Chunk([5] * (draft + 1), PROMPT, [0, 1, 2], [True] * (draft + 1))
        passes[draft] = seconds(lambda chunk=chunk: runner.run([chunk]))
        print(f"  a pass with a draft of {draft}: {passes[draft] * 1e3:.2f} ms")
    for batch, baseline in baselines.items():
        free, shaped = (
            step_seconds(runner, vocabulary, form, batch, passes[0]) for form in (None, compiled)
        )
        print(
            f"  batch {batch}: a step takes {shaped * 1e3:.2f} ms, {shaped / read:.1f} times the read;"
            f" the constraint is {1 - free / shaped:.0%} of it; {baseline / shaped:.1f} times as fast as `generate`"
        )


if __name__ == "__main__":
    made_up = Vocabulary(byte_level_tokenizer(TOKENS).to_str(), TOKENS, [2])
    for entry in MODELS.items():
        measure(*entry, made_up, compiler_for(made_up)(Constraint("json", SCHEMA)))
