"""Small models with random weights, in real architectures."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

CONTEXT = 512
_SIZES = {
    "vocab_size": 300,
    "hidden_size": 128,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def tiny_model(family, dtype=torch.float32, **options):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **_SIZES | options)
    ).eval()
    for parameter in model.parameters():
        if parameter.dim() == 1:  # or every bias would be 0 and every gain 1
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.to(dtype)


def stock_logits(model, tokens):
    with torch.inference_mode():
        return (
            model(torch.tensor([tokens], device=model.device), use_cache=False)
            .logits[0]
            .float()
            .cpu()
            .numpy()
        )
