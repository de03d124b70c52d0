"""What eight adapters in one batch cost, and what one costs once it is merged.

    python -m benchmarks.adapters WORKLOAD [MODEL]

The adapters have rank 16 on all linear layers, and weights so small that the answers stay the same.
Each setting gets the same rows from 16 clients, in turns. The workload needs 160 rows of `messages`
and `schema`.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import batched, cycle
from pathlib import Path

import peft
from transformers import AutoModelForCausalLM

from castwell import AsyncClient

NAMES = [f"adapter-{number}" for number in range(8)]
CLIENTS = 16
ROWS_PER_TURN = 40


def save_adapter(model, folder):
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(model), config)
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=1e-5)
    adapted.save_pretrained(folder)


async def seconds_for(rows, client, names):
    started = time.perf_counter()
    options = {"max_tokens": 200, "on_length": "close"}
    await asyncio.gather(
        *(
            client.generate(row["messages"], row["schema"], model=name, **options)
            for row, name in zip(rows, cycle(names), strict=False)
        )
    )
    return time.perf_counter() - started


async def compare(rows, model, folder):
    settings = {
        "base": ({}, [None]),
        "eight mixed": ({"lora": dict.fromkeys(NAMES, folder)}, NAMES),
        "one merged": ({"merged_lora": folder}, [None]),
    }
    seconds = {name: [] for name in settings}
    async with AsyncExitStack() as stack:
        clients = {}
        for name, (options, _) in settings.items():
            client = AsyncClient(model=model, concurrency=CLIENTS, **options)
            clients[name] = await stack.enter_async_context(client)
        for turn in batched(rows, ROWS_PER_TURN, strict=False):
            for name, (_, adapters) in settings.items():
                seconds[name].append(await seconds_for(turn, clients[name], adapters))
    for name, own in seconds.items():  # the first turn fills the caches
        ratios = [base / each for base, each in zip(seconds["base"][1:], own[1:], strict=True)]
        listed = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"{name}: {statistics.median(ratios):.2f} of the base model's throughput ({listed})")


def main(workload, model="HuggingFaceTB/SmolLM2-135M-Instruct"):
    rows = list(map(json.loads, Path(workload).read_text().splitlines()))
    with tempfile.TemporaryDirectory() as folder:
        save_adapter(model, folder)
        asyncio.run(compare(rows[: 6 * ROWS_PER_TURN], model, folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
