"""Measures confidence and the two ways to choose, on a workload whose rows have `gold` values.

python benchmarks/accuracy.py WORKLOAD [URL]
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

CLIENTS = 16
MAX_CHOICES = 100


class Field(NamedTuple):
    confidence: float
    is_right: bool


class Question(NamedTuple):
    prompt: str
    choices: list[str]
    gold: str


def generate(client, route, **body):
    reply = client.post(f"/generate/{route}", json={"temperature": 0, **body})
    return reply.raise_for_status().json()


def judge_fields(client, row):
    reply = generate(
        client,
        "json",
        messages=row["messages"],
        schema=row["schema"],
        describe_schema=False,
        on_length="close",
        max_tokens=row["max_tokens"],
        confidence=True,
    )
    record = reply["value"]
    if not isinstance(record, dict):
        return []
    fields = []
    for key, gold in row["gold"].items():
        if key in record:
            pointer = "/" + key.replace("~", "~0").replace("/", "~1")
            fields.append(Field(reply["confidence"][pointer], record[key] == gold))
    return fields


def report_confidence(fields):
    confidence = np.array([field.confidence for field in fields])
    right = np.array([field.is_right for field in fields])
    # The chance that a right field is more confident than a wrong one, with a tie as half.
    differences = confidence[right][:, None] - confidence[~right]
    area = np.sign(differences).mean() / 2 + 0.5
    print(f"{len(fields)} fields, {right.mean():.0%} right; area under the ROC curve {area:.2f}")
    for label, chosen in (("0.9 or more", confidence >= 0.9), ("under 0.5", confidence < 0.5)):
        share = chosen.mean()
        print(f"  confidence {label}: {share:.0%} of fields, {right[chosen].mean():.0%} right")


def questions_from(row):
    """Yield a question for each field that is an enum of strings."""
    for key, gold in row["gold"].items():
        schema = row["schema"].get("properties", {}).get(key, {})
        choices = [choice for choice in schema.get("enum", ()) if choice]
        if gold not in choices or len(choices) > MAX_CHOICES:
            continue
        if all(isinstance(choice, str) for choice in choices):
            text = row["messages"][-1]["content"]
            name = key.replace("_", " ")
            prompt = f"{text}\nWhat is the {name}? Answer with one of: {', '.join(choices)}."
            yield Question(prompt, choices, gold)


def chooses_rightly(client, question, score):
    prompt, choices, gold = question
    reply = generate(client, "choice", prompt=prompt, choices=choices, score=score)
    return reply["text"] == gold


def main(workload, url="http://127.0.0.1:8000"):
    lines = Path(workload).read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    with httpx.Client(base_url=url, timeout=600) as client, ThreadPoolExecutor(CLIENTS) as threads:
        fields_by_row = threads.map(partial(judge_fields, client), rows)
        report_confidence([field for fields in fields_by_row for field in fields])

        questions = [question for row in rows for question in questions_from(row)]
        if not questions:
            return
        for score in (False, True):
            right = list(threads.map(partial(chooses_rightly, client, score=score), questions))
            print(f"{len(questions)} choices with score={score}: {np.mean(right):.1%} right")


if __name__ == "__main__":
    main(*sys.argv[1:])
