"""Finds how fast this machine could answer a workload if it did only the needed matrix products.

    python benchmarks/floor.py WORKLOAD [--skip 24] [--requests 96] [--url URL]

The server, which must not have seen these rows, supplies the answers and says how much of each
prompt was cached. The rate of arithmetic is the better of PyTorch's and of Castwell's own kernel,
on the model's widest matrices.
"""

import argparse
import json
import timeit
from collections import Counter
from pathlib import Path

import httpx
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from castwell.app.cli.bench import read_workload
from castwell.grammars.forms.schema.form import JsonForm
from castwell.models.loading.hardware import usable_cores
from castwell.models.runners.cpu.runner import CpuRunner
from castwell.models.runners.protocol import CacheSize, Chunk

CASTWELL_ROWS = 96
PYTORCH_ROWS = 4096


def best_seconds(action):
    return min(timeit.repeat(action, number=1, repeat=20))


def weights_per_row(model):
    return sum(parameter.numel() for parameter in model.model.layers.parameters())


def castwell_rate(model):
    """Return multiply-adds a second."""
    runner = CpuRunner(model, CASTWELL_ROWS, usable_cores(), adapters=[])
    runner.allocate(CacheSize.of_each(2))
    chunk = Chunk([0] * CASTWELL_ROWS, 0, [0, 1], [False] * CASTWELL_ROWS)
    return CASTWELL_ROWS * weights_per_row(model) / best_seconds(lambda: runner.run([chunk]))


def pytorch_rate(model):
    weight = model.model.layers[0].mlp.up_proj.weight.detach()
    rows = torch.ones(PYTORCH_ROWS, weight.shape[1], dtype=model.dtype)
    seconds = best_seconds(lambda: torch.nn.functional.linear(rows, weight))
    return PYTORCH_ROWS * weight.numel() / seconds


def free_positions(schema, text, tokenizer):
    """Count the tokens picked from most of the vocabulary. The others need very little of it."""
    cursor = JsonForm(json.dumps(schema), extra_keys=False).start()
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    count = 0
    start = 0
    for _, end in encoding.offset_mapping:
        if cursor.allows_many_tokens:
            count += 1
        cursor = cursor.advance(text[start:end].encode())
        start = end
    return count


def multiply_adds(model, tokenizer, schema, reply):
    """Return how many one reply needs, by part of the model."""
    config = model.config
    per_token_pair = 2 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    computed = reply["usage"]["total_tokens"] - 1
    text = reply["choices"][0]["message"]["content"]
    return {
        "layers": (computed - cached) * weights_per_row(model),
        "attention": sum(range(cached + 1, computed + 1)) * per_token_pair,
        "output rows": free_positions(schema, text, tokenizer) * model.lm_head.weight.numel(),
    }


def main(workload, skip, requests, url):
    client = httpx.Client(base_url=url, timeout=300)
    health = client.get("/health").raise_for_status().json()
    model = AutoModelForCausalLM.from_pretrained(health["model"], dtype=health["dtype"])
    tokenizer = AutoTokenizer.from_pretrained(health["model"])
    rows = read_workload(workload)[: skip + requests]
    needed = Counter()
    for number, row in enumerate(rows):
        response = client.post("/v1/chat/completions", json=row.body() | {"on_length": "close"})
        reply = response.raise_for_status().json()
        if number >= skip:
            needed.update(multiply_adds(model, tokenizer, row.schema, reply))

    ours = castwell_rate(model)
    theirs = pytorch_rate(model)
    rate = max(ours, theirs)
    documents = len(rows) - skip
    milliseconds = {part: 1000 * count / rate / documents for part, count in needed.items()}
    rates = f"{ours / 1e9:.0f} in our kernel, {theirs / 1e9:.0f} in PyTorch's"
    print("billion multiply-adds a second:", rates)
    print("ms a document:", ", ".join(f"{part} {time:.1f}" for part, time in milliseconds.items()))
    print(f"floor: {1000 / sum(milliseconds.values()):.1f} documents a second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", type=Path)
    parser.add_argument("--skip", type=int, default=24)
    parser.add_argument("--requests", type=int, default=96)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    main(**vars(parser.parse_args()))
