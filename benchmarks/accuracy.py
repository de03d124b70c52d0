"""Measures confidence and the two ways to choose, on a workload whose rows have `gold` values.

python benchmarks/accuracy.py WORKLOAD [URL]
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

rows = list(map(json.loads, Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()))
client = httpx.Client(
    base_url=sys.argv[2] if sys.argv[2:] else "http://127.0.0.1:8000", timeout=600
)
pool = ThreadPoolExecutor(16)


def post(route, **body):
    return (
        client.post(f"/generate/{route}", json={"temperature": 0, **body}).raise_for_status().json()
    )


def judged_fields(row):
    reply = post(
        "json",
        messages=row["messages"],
        schema=row["schema"],
        describe_schema=False,
        on_length="close",
        max_tokens=row["max_tokens"],
        confidence=True,
    )
    found = reply["value"] if isinstance(reply["value"], dict) else {}
    pointers = {
        key: "/" + key.replace("~", "~0").replace("/", "~1") for key in row["gold"] if key in found
    }
    return [
        (reply["confidence"][pointer], found[key] == row["gold"][key])
        for key, pointer in pointers.items()
    ]


confidence, right = map(
    np.array,
    zip(*(field for fields in pool.map(judged_fields, rows) for field in fields), strict=True),
)
wins = np.sign(confidence[right][:, None] - confidence[~right]).mean() / 2 + 0.5
print(f"{len(right)} fields, {right.mean():.0%} right; area under the ROC curve {wins:.2f}")
for label, chosen in (("0.9 or more", confidence >= 0.9), ("under 0.5", confidence < 0.5)):
    print(f"  confidence {label}: {chosen.mean():.0%} of fields, {right[chosen].mean():.0%} right")

questions = [
    (
        f"{row['messages'][-1]['content']}\n"
        f"What is the {key.replace('_', ' ')}? Answer with one of: {', '.join(choices)}.",
        choices,
        gold,
    )
    for row in rows
    for key, gold in row["gold"].items()
    if gold
    in (
        choices := list(
            filter(None, row["schema"].get("properties", {}).get(key, {}).get("enum", ()))
        )
    )
    and len(choices) <= 100
    and all(isinstance(choice, str) for choice in choices)
]
for score in (False, True) if questions else ():
    answers = pool.map(
        lambda q, score=score: (
            post("choice", prompt=q[0], choices=q[1], score=score)["text"] == q[2]
        ),
        questions,
    )
    print(f"{len(questions)} choices with score={score}: {np.mean(list(answers)):.1%} right")
