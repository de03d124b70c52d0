"""Finds how fast this machine could answer a workload if it did nothing but the matrix products that are needed.

    python benchmarks/floor.py WORKLOAD [--skip 24] [--requests 96] [--url URL]

The server, which must not have seen these rows, supplies the answers and says how much of each prompt was cached.
The rate of arithmetic is the better of PyTorch's and of Castwell's own kernel, on the model's widest matrices.
"""

import argparse
import json
import time
from pathlib import Path

import httpx
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from castwell.app.cli.bench import read_workload
from castwell.grammars.forms.schema.form import JsonForm
from castwell.models.loading.hardware import usable_cores
from castwell.models.runners.cpu.runner import CpuRunner
from castwell.models.runners.protocol import Chunk

ROWS = 96


def best_seconds(action):
    def once():
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return min(once() for _ in range(20))


def products_per_second(model, weights_per_row):
    runner = CpuRunner(model, ROWS, usable_cores())
    runner.allocate(2)
    ours = (
        ROWS
        * weights_per_row
        / best_seconds(lambda: runner.run([Chunk([0] * ROWS, 0, [0, 1], [False] * ROWS)]))
    )
    weight = model.model.layers[0].mlp.up_proj.weight.detach()
    rows = torch.ones(4096, weight.shape[1], dtype=model.dtype)
    return ours, len(rows) * weight.numel() / best_seconds(
        lambda: torch.nn.functional.linear(rows, weight)
    )


def free_positions(schema, text, tokenizer):
    """Count the tokens that are picked from most of the vocabulary. The others need a negligible part of it."""
    cursor, count, done = JsonForm(json.dumps(schema), extra_keys=False).start(), 0, 0
    for _, end in tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=True
    ).offset_mapping:
        count += cursor.allows_many_tokens
        cursor, done = cursor.advance(text[done:end].encode()), end
    return count


def main(workload, skip, requests, url):
    client = httpx.Client(base_url=url, timeout=300)
    health = client.get("/health").raise_for_status().json()
    model = AutoModelForCausalLM.from_pretrained(health["model"], dtype=health["dtype"])
    tokenizer, config = AutoTokenizer.from_pretrained(health["model"]), model.config
    weights_per_row = sum(p.numel() for p in model.model.layers.parameters())
    per_token_pair = 2 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    needed = {"layers": 0, "attention": 0, "output rows": 0}
    rows = read_workload(workload)[: skip + requests]
    for number, row in enumerate(rows):
        reply = (
            client.post("/v1/chat/completions", json=row.body() | {"on_length": "close"})
            .raise_for_status()
            .json()
        )
        if number >= skip:
            first, last = (
                reply["usage"]["prompt_tokens_details"]["cached_tokens"],
                reply["usage"]["total_tokens"] - 1,
            )
            free = free_positions(row.schema, reply["choices"][0]["message"]["content"], tokenizer)
            needed["layers"] += (last - first) * weights_per_row
            needed["attention"] += sum(range(first + 1, last + 1)) * per_token_pair
            needed["output rows"] += free * model.lm_head.weight.numel()
    ours, pytorchs = products_per_second(model, weights_per_row)
    milliseconds = {
        part: 1000 * count / max(ours, pytorchs) / (len(rows) - skip)
        for part, count in needed.items()
    }
    print(
        f"billion multiply-adds a second: {ours / 1e9:.0f} in our kernel, {pytorchs / 1e9:.0f} in PyTorch's"
    )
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
