"""Small models with random weights, in real architectures."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

CONTEXT = 512
VOCABULARY_SIZE = 300
IMAGE_TOKEN = VOCABULARY_SIZE - 1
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

_WINDOW = {"sliding_window": 24}
_MIXED = {**_WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_SHARED_EXPERT = {**_EXPERTS, "shared_expert_intermediate_size": 32}
_LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
}
_MAMBA = {
    "head_dim": 32,
    "mamba_n_heads": 8,
    "mamba_n_groups": 2,
    "mamba_d_state": 16,
    "mamba_chunk_size": 32,
}
_CONVOLUTION = {"layer_types": ["conv", "full_attention"]}
# Options with which each family shows what is peculiar to it within a short text.
STOCK_FAMILIES = {
    "qwen3_5_text": _DELTA_NET,
    "qwen3_5_moe_text": _DELTA_NET | _SHARED_EXPERT,
    "qwen3_next": _DELTA_NET | _SHARED_EXPERT,
    "lfm2": {**_CONVOLUTION, "conv_bias": True},
    "lfm2_moe": {**_CONVOLUTION, **_EXPERTS, "num_dense_layers": 1},
    "lfm3": {
        **_WINDOW,
        "num_hidden_layers": 3,
        "layer_types": ["conv", "sliding_attention", "full_attention"],
    },
    "granitemoehybrid": {
        **_MAMBA,
        **_LOCAL_EXPERTS,
        "layer_types": ["linear_attention", "full_attention"],
        "shared_intermediate_size": 32,
    },
    "bamba": {**_MAMBA, "attn_layer_indices": [1]},
    "falcon_h1": {**_MAMBA, "num_hidden_layers": 1, "mamba_d_ssm": 256},
    "nemotron_h": {
        "layer_types": ["linear_attention", "full_attention", "mlp"],
        "mamba_num_heads": 8,
        "mamba_head_dim": 32,
        "n_groups": 2,
        "ssm_state_size": 16,
    },
    "olmo_hybrid": _DELTA_NET,
    "gpt_oss": _MIXED | _LOCAL_EXPERTS,
    "gemma4_text": {
        **_WINDOW,
        "num_hidden_layers": 4,
        "layer_types": _MIXED["layer_types"] * 2,
        "num_kv_shared_layers": 2,
        "head_dim": 32,
        "global_head_dim": 64,
        "vocab_size_per_layer_input": VOCABULARY_SIZE,
        "hidden_size_per_layer_input": 16,
    },
    "llama4_text": {
        **_LOCAL_EXPERTS,
        "intermediate_size_mlp": 96,
        "no_rope_layers": [1, 0],
        "attention_chunk_size": 40,
        "floor_scale": 16,
    },
    "ministral3": {
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 10000.0,
            "factor": 16.0,
            "original_max_position_embeddings": 32,
            "llama_4_scaling_beta": 0.1,
        }
    },
    "qwen2_moe": {**_MIXED, **_SHARED_EXPERT, "use_sliding_window": True},
    "phimoe": _WINDOW | _LOCAL_EXPERTS,
    "deepseek_v3": {  # its keys are wider than its values
        "num_key_value_heads": 4,
        "head_dim": 16,
        "q_lora_rank": 32,
        "kv_lora_rank": 32,
        "qk_rope_head_dim": 16,
        "qk_nope_head_dim": 32,
        "v_head_dim": 32,
    },
}


def tiny_family(family, dtype=torch.float32):
    return tiny_model(family, dtype, **STOCK_FAMILIES[family])


def tiny_multimodal(family, text_config):
    """Its vision encoder is not meant to run."""
    sizes = (
        "depth",
        "num_hidden_layers",
        "num_heads",
        "num_attention_heads",
        "num_key_value_heads",
    )
    widths = ("hidden_size", "intermediate_size", "out_hidden_size", "position_embedding_size")
    widths += ("vision_output_dim", "projector_input_dim", "projector_output_dim")
    vision = dict.fromkeys(sizes, 1) | dict.fromkeys(widths, 16)
    options = {"vision_config": vision, "image_token_id": IMAGE_TOKEN, "pad_token_id": 0}
    config = AutoConfig.for_model(family, text_config=text_config.to_dict(), **options)
    return _with_random_weights(config, AutoModelForImageTextToText)


def tiny_config(family, **options):
    return AutoConfig.for_model(family, **_SIZES | options)


def tiny_model(family, dtype=torch.float32, **options):
    return _with_random_weights(tiny_config(family, **options), AutoModelForCausalLM, dtype)


def _with_random_weights(config, auto_class, dtype=torch.float32):
    torch.manual_seed(0)
    model = auto_class.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.dim() == 1:  # or every bias would be 0 and every gain 1
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.to(dtype)


@torch.inference_mode()
def stock_logits(model, tokens):
    result = model(torch.tensor([tokens], device=model.device), use_cache=False)
    return result.logits[0].float().cpu().numpy()
