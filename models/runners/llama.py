"""Names the parts of a Llama-style decoder, which the CPU and CUDA runners build theirs from."""

from typing import Any, NamedTuple

import torch

from castwell.models.runners.linear import Linear, WeightFormat
from castwell.models.runners.lora import Adapter

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


class Dimensions(NamedTuple):
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    norm_epsilon: float
    attention_scale: float


class DecoderLayer(NamedTuple):
    """Each norm is given as the gains of an RMSNorm."""

    attention_norm: torch.Tensor
    qkv: Linear
    qk_norms: list[torch.Tensor]  # for each head of the queries and of the keys, or empty
    output: Linear
    mlp_norm: torch.Tensor
    gate_up: Linear
    down: Linear


class Decoder(NamedTuple):
    """Its tensors are the stock model's own, not copies."""

    dimensions: Dimensions
    embeddings: torch.Tensor
    rotary_embedding: torch.nn.Module
    layers: list[DecoderLayer]
    final_norm: torch.Tensor
    head: Linear

    def linears(self) -> list[Linear]:
        linears = [self.head]
        for layer in self.layers:
            linears += [layer.qkv, layer.output, layer.gate_up, layer.down]
        return linears

    def weight_formats(self) -> set[WeightFormat]:
        return {linear.format for linear in self.linears()}

    def takes(self, adapters: list[Adapter]) -> bool:
        """Whether they change only the layers, and neither the embeddings nor the head."""
        inner = [linear for linear in self.linears() if linear is not self.head]
        projections = {projection for linear in inner for projection in linear.projections}
        return all(adapter.keys() <= projections for adapter in adapters)

    def rope_cache(self, context: int) -> torch.Tensor:
        """For each position, RoPE's cosines and then its sines, with the model's own scaling."""
        positions = torch.arange(context, device=self.embeddings.device)[None]
        cosines, sines = self.rotary_embedding(positions.float(), positions)
        half = cosines.shape[-1] // 2
        return torch.cat([cosines[0, :, :half], sines[0, :, :half]], dim=1)


def is_llama_style(model: Any, context: int) -> bool:
    """Whether `describe` tells all that the model computes, within this context."""
    config = model.config
    if config.model_type not in _FAMILIES or getattr(config, "quantization_config", None):
        return False
    layer = model.model.layers[0]
    window = getattr(config, "sliding_window", None) or context
    return (
        layer.mlp.down_proj.bias is None
        and layer.self_attn.o_proj.bias is None
        and config.hidden_act == "silu"
        and window >= context
    )


def describe(model: Any) -> Decoder:
    config = model.config
    body = model.model
    attention = body.layers[0].self_attn
    dimensions = Dimensions(
        layers=len(body.layers),
        hidden=config.hidden_size,
        intermediate=config.intermediate_size,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_size=attention.head_dim,
        vocabulary=model.lm_head.out_features,
        norm_epsilon=config.rms_norm_eps,
        attention_scale=attention.scaling,
    )
    return Decoder(
        dimensions=dimensions,
        embeddings=body.embed_tokens.weight,
        rotary_embedding=body.rotary_emb,
        layers=[_describe_layer(layer) for layer in body.layers],
        final_norm=body.norm.weight,
        head=Linear.of(model.lm_head),
    )


def _describe_layer(layer: Any) -> DecoderLayer:
    attention = layer.self_attn
    qk_norms = []
    if hasattr(attention, "q_norm"):
        qk_norms = [attention.q_norm.weight, attention.k_norm.weight]
    return DecoderLayer(
        attention_norm=layer.input_layernorm.weight,
        qkv=Linear.of(attention.q_proj, attention.k_proj, attention.v_proj),
        qk_norms=qk_norms,
        output=Linear.of(attention.o_proj),
        mlp_norm=layer.post_attention_layernorm.weight,
        gate_up=Linear.of(layer.mlp.gate_proj, layer.mlp.up_proj),
        down=Linear.of(layer.mlp.down_proj),
    )
