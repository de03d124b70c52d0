"""Small models with random weights, in real architectures."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

CONTEXT = 512
VOCABULARY_SIZE = 300
_SIZES = {
    "vocab_size": VOCABULARY_SIZE,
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
    config = AutoConfig.for_model(family, **_SIZES | options)
    model = AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.dim() == 1:  # or every bias would be 0 and every gain 1
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.to(dtype)


@torch.inference_mode()
def stock_logits(model, tokens):
    result = model(torch.tensor([tokens], device=model.device), use_cache=False)
    return result.logits[0].float().cpu().numpy()
