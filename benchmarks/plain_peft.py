"""A plain peft loop, to time `castwell tune` against.

    python benchmarks/plain_peft.py LABELLED.jsonl SCHEMA.json OUTPUT EPOCHS

It has the same short prompt and the same rank, and trains on every row: AdamW at 0.001 in one
cycle, padded batches of 4, and the loss on the answer alone.
`castwell eval --lora OUTPUT` scores it.
"""

import json
import random
import sys
import time
from pathlib import Path

import msgspec
import peft
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from castwell.app.core.learning.tuning import TUNING_FILE, VERSION, Tuning

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH = 4
IGNORED = -100


def tokenized(row, instruction, tokenizer):
    messages = [
        {"role": "system", "content": instruction},
        {"role": "user", "content": row["text"]},
    ]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    answer = tokenizer.encode(json.dumps(row["value"], ensure_ascii=False) + tokenizer.eos_token)
    return torch.tensor(prompt + answer), torch.tensor([IGNORED] * len(prompt) + answer)


def main(labelled, schema_file, output, epochs):
    schema = json.loads(Path(schema_file).read_text())
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    lines = Path(labelled).read_text().splitlines()
    rows = [tokenized(json.loads(line), schema["description"], tokenizer) for line in lines]
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    stock = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model = peft.get_peft_model(stock, config)

    rng = random.Random(0)
    order = [row for _ in range(int(epochs)) for row in rng.sample(rows, len(rows))]
    batches = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
    optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=len(batches))
    started = time.perf_counter()
    for batch in batches:
        tokens, labels = zip(*batch, strict=True)
        padded_labels = pad_sequence(labels, batch_first=True, padding_value=IGNORED)
        model(pad_sequence(tokens, batch_first=True), labels=padded_labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    print(f"{len(batches)} steps took {time.perf_counter() - started:.0f} s")

    model.save_pretrained(output)
    tuning = Tuning(VERSION, MODEL, schema, schema["description"], free_fields=[])
    Path(output, TUNING_FILE).write_bytes(msgspec.json.encode(tuning))


if __name__ == "__main__":
    main(*sys.argv[1:])
