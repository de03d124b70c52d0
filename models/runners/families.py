"""Describes a stock model of each family that the tuned runners know."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from castwell.models.runners.decoder import (
    Activation,
    Decoder,
    DecoderLayer,
    DeltaNet,
    Gate,
    Mixer,
    PerLayerInputs,
    PerLayerStep,
    Rope,
    SelfAttention,
    ShortConvolution,
)
from castwell.models.runners.linear import Linear

_ACTIVATIONS = {"silu": Activation.SILU, "gelu_pytorch_tanh": Activation.GELU}
_POSITION_AXES = 3


class _Family(NamedTuple):
    """The stock modules' names for a layer's norms, and what the modules do not show."""

    mixer_norm: str = "input_layernorm"
    mixer_output_norm: str = ""
    mlp_norm: str = "post_attention_layernorm"
    mlp_output_norm: str = ""
    gain_offset: float = 0.0  # added to a norm's weights
    gate: Gate = Gate.NONE
    only_windows_look_ahead: bool = False


_LLAMA = _Family()
_GEMMA = _Family(
    mixer_output_norm="post_attention_layernorm",
    mlp_norm="pre_feedforward_layernorm",
    mlp_output_norm="post_feedforward_layernorm",
)
_LFM = _Family("operator_norm", "post_operator_norm", "ffn_norm", "post_ffn_norm")
_FAMILIES = {  # by the type of the text model
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen2_5_vl_text": _LLAMA,
    "qwen3": _LLAMA,
    "qwen3_vl_text": _LLAMA,
    "qwen3_5_text": _Family(gain_offset=1.0, gate=Gate.PER_VALUE),
    "lfm2": _LFM,
    "lfm3": _LFM,
    "gemma3_text": _GEMMA._replace(gain_offset=1.0),
    "gemma4_text": _GEMMA._replace(only_windows_look_ahead=True),
}
# With any of these set, a model computes something that a description cannot tell.
_OTHER_FEATURES = ("conv_bias", "enable_moe_block", "mlp_bias", "attn_logit_softcapping")


def describe(model: Any) -> Decoder | None:
    """Return None unless a description tells all that the text model computes."""
    config = model.config.get_text_config()
    activation = _first(config, "hidden_activation", "hidden_act") or "silu"
    is_known = (
        config.model_type in _FAMILIES
        and activation in _ACTIVATIONS
        and not any(getattr(config, feature, None) for feature in _OTHER_FEATURES)
        and not getattr(model.config, "quantization_config", None)
    )
    if not is_known:
        return None
    with torch.no_grad():
        return _Describer(model).decoder(_ACTIVATIONS[activation])


def _first(owner: Any, *names: str) -> Any:
    """Return the first of these attributes that is there, as families differ in their names."""
    return next((getattr(owner, name) for name in names if hasattr(owner, name)), None)


class _Describer:
    def __init__(self, model: Any) -> None:
        self._config = model.config.get_text_config()
        self._family = _FAMILIES[self._config.model_type]
        self._body = model.get_decoder()
        self._head = model.get_output_embeddings()
        # Some families have a RoPE for each type of layer.
        self._rope_types: list[str] = getattr(self._body.rotary_emb, "layer_types", [])

    def decoder(self, activation: Activation) -> Decoder:
        body = self._body
        return Decoder(
            embeddings=body.embed_tokens.weight,
            embedding_scale=_embedding_scale(body.embed_tokens),
            per_layer_inputs=self._per_layer_inputs(),
            ropes=[_rope(body.rotary_emb, each) for each in self._rope_types or [""]],
            layers=[self._layer(layer) for layer in body.layers],
            final_norm=self._gains(_first(body, "norm", "embedding_norm")),
            head=Linear.of(self._head),
            soft_cap=getattr(self._config, "final_logit_softcapping", None) or 0.0,
            activation=activation,
            norm_epsilon=_first(self._config, "rms_norm_eps", "norm_eps"),
        )

    def _gains(self, norm: Any) -> torch.Tensor:
        gains: torch.Tensor = norm.weight.float() + self._family.gain_offset
        return gains

    def _optional_gains(self, owner: Any, *names: str) -> torch.Tensor | None:
        norm = _first(owner, *names)
        return self._gains(norm) if hasattr(norm, "weight") else None

    def _per_layer_inputs(self) -> PerLayerInputs | None:
        body = self._body
        if not hasattr(body, "embed_tokens_per_layer"):
            return None
        return PerLayerInputs(
            embeddings=body.embed_tokens_per_layer.weight,
            embedding_scale=_embedding_scale(body.embed_tokens_per_layer),
            image_token=self._config.pad_token_id or 0,
            projection=Linear.of(body.per_layer_model_projection),
            projection_scale=body.per_layer_model_projection_scale,
            norm=self._gains(body.per_layer_projection_norm),
        )

    def _layer(self, layer: Any) -> DecoderLayer:
        family = self._family
        mlp = _first(layer, "mlp", "feed_forward")
        per_layer = None
        if hasattr(layer, "per_layer_projection"):
            per_layer = PerLayerStep(
                gate=Linear.of(layer.per_layer_input_gate),
                output=Linear.of(layer.per_layer_projection),
                norm=self._gains(layer.post_per_layer_input_norm),
            )
        return DecoderLayer(
            mixer_norm=self._gains(getattr(layer, family.mixer_norm)),
            mixer=self._mixer(layer),
            mixer_output_norm=self._optional_gains(layer, family.mixer_output_norm),
            mlp_norm=self._gains(getattr(layer, family.mlp_norm)),
            gate_up=Linear.of(_first(mlp, "gate_proj", "w1"), _first(mlp, "up_proj", "w3")),
            down=Linear.of(_first(mlp, "down_proj", "w2")),
            mlp_output_norm=self._optional_gains(layer, family.mlp_output_norm),
            per_layer=per_layer,
            scale=float(getattr(layer, "layer_scalar", 1)),
        )

    def _mixer(self, layer: Any) -> Mixer:
        if hasattr(layer, "linear_attn"):
            return _delta_net(layer.linear_attn)
        if hasattr(layer, "conv"):
            module = layer.conv
            taps = _taps(module.conv)
            return ShortConvolution(Linear.of(module.in_proj), Linear.of(module.out_proj), taps)
        return self._attention(layer.self_attn)

    def _attention(self, module: Any) -> SelfAttention:
        names = "q_proj", "k_proj", "v_proj", "g_proj"
        projections = {name: _first(module, name) for name in names if _first(module, name)}
        heads = self._config.num_attention_heads
        owner = module if hasattr(module, "sliding_window") else self._config
        window = getattr(owner, "sliding_window", None) or 0
        value_norm = None
        if hasattr(module, "v_norm"):
            value_norm = torch.ones(module.head_dim, device=self._head.weight.device)
        return SelfAttention(
            projection=Linear.of(*projections.values()),
            output=Linear.of(_first(module, "o_proj", "out_proj")),
            heads=heads,
            kv_heads=heads // module.num_key_value_groups,
            head_size=module.head_dim,
            scale=module.scaling,
            window=window,
            rope=self._rope_types.index(module.layer_type) if self._rope_types else 0,
            query_norm=self._optional_gains(module, "q_norm", "q_layernorm"),
            key_norm=self._optional_gains(module, "k_norm", "k_layernorm"),
            value_norm=value_norm,
            gate=Gate.PER_HEAD if "g_proj" in projections else self._family.gate,
            kv_layer=self._kv_layer(module),
            keys_are_values="v_proj" not in projections,
            looks_ahead_in_images=bool(window) or not self._family.only_windows_look_ahead,
        )

    def _kv_layer(self, module: Any) -> int:
        """A layer without keys reads those of the last of its type that has some."""
        if hasattr(module, "k_proj"):
            return int(module.layer_idx)
        others = [layer.self_attn for layer in self._body.layers]
        return max(
            int(other.layer_idx)
            for other in others
            if hasattr(other, "k_proj") and other.layer_type == module.layer_type
        )


def _embedding_scale(embeddings: Any) -> float:
    """The stock module rounds it to the weights' dtype."""
    scale = torch.as_tensor(getattr(embeddings, "embed_scale", 1.0))
    return float(scale.to(embeddings.weight.dtype))


def _taps(convolution: Any) -> torch.Tensor:
    taps: torch.Tensor = convolution.weight[:, 0].T.float().contiguous()
    return taps


def _delta_net(module: Any) -> DeltaNet:
    projections = module.in_proj_qkv, module.in_proj_z, module.in_proj_b, module.in_proj_a
    return DeltaNet(
        projection=Linear.of(*projections),
        output=Linear.of(module.out_proj),
        taps=_taps(module.conv1d),
        key_heads=module.num_k_heads,
        value_heads=module.num_v_heads,
        key_size=module.head_k_dim,
        value_size=module.head_v_dim,
        rates=module.A_log.float().exp(),
        step_biases=module.dt_bias.float(),
        norm=module.norm.weight.float(),
    )


def _rope(module: Any, layer_type: str) -> Rope:
    prefix = f"{layer_type}_" if layer_type else ""
    frequencies = getattr(module, f"{prefix}inv_freq").float()
    axes = torch.zeros_like(frequencies, dtype=torch.long)
    if hasattr(module, "mrope_section"):
        axes = _axes(partial(module, frequencies), frequencies.device)[: len(frequencies)]
    return Rope(frequencies, axes, float(getattr(module, f"{prefix}attention_scaling")))


def _axes(rotate: Callable[[torch.Tensor], Any], device: torch.device) -> torch.Tensor:
    """Take a step along each axis in turn, and see which frequencies turn."""
    steps = torch.eye(_POSITION_AXES, dtype=torch.long, device=device)
    _, sines = rotate(steps[:, None])
    axes: torch.Tensor = sines[0].abs().argmax(0)
    return axes
