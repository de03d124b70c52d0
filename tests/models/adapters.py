"""Adapters with random weights, as peft itself saves and runs them."""

from copy import deepcopy

import numpy as np
import peft
import torch

from castwell.models.loading.adapters import read_adapter
from castwell.models.runners.protocol import CacheSize, Chunk
from tests.models.tiny import stock_logits

IN_LAYERS = [
    {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"},
    {"r": 3, "use_rslora": True, "target_modules": ["v_proj", "up_proj"], "layers_to_transform": 1},
    {
        "r": 20,
        "target_modules": ["q_proj", "k_proj", "down_proj"],
        "rank_pattern": {"k_proj": 40},
        "alpha_pattern": {"layers.0.mlp.down_proj": 50},
    },
]
AT_THE_ENDS = [{"target_modules": ["embed_tokens", "o_proj"]}, {"target_modules": ["lm_head"]}]


def save_adapter(model, folder, **options):
    """Return peft's model."""
    adapted = peft.get_peft_model(deepcopy(model), peft.LoraConfig(**options))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(std=0.05)
    adapted.save_pretrained(folder)
    return adapted.eval()


def assert_mixed_batch_matches_peft(model, folder, configs, make_runner, tolerance=2e-3):
    """Every adapter and the base model share each pass, and no two neighbours have the same."""
    references = [deepcopy(model)]
    adapters = []
    for number, options in enumerate(configs):
        references.append(save_adapter(model, folder / str(number), **options))
        adapters.append(read_adapter(folder / str(number), model))
    runner = make_runner(model, adapters)
    numbers = [*range(len(references)), 1]
    runner.allocate(CacheSize.of_each(len(numbers)))
    text = list(range(20, 36))
    expected = [stock_logits(reference, text) for reference in references]
    assert all(np.abs(each - expected[0]).max() > 3 * tolerance for each in expected[1:])

    for start, end in [(0, 13), (13, 15), (15, 16)]:
        chunks = [
            Chunk(
                text[start:end], start, [page], [bool(page % 2)], number, None, page, int(start > 0)
            )
            for page, number in enumerate(numbers)
        ]
        with torch.inference_mode():
            runner.run(chunks)
        for output, number in enumerate(numbers):
            found = runner.logits(output, None)
            np.testing.assert_allclose(found, expected[number][end - 1], atol=tolerance)
    return runner
