"""Runs a stock transformers decoder on a packed batch, by standing in wherever rows meet.

That is in attention, and in a recurrent layer's convolution and scan.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from castwell.models.errors import StartError
from castwell.models.runners.recurrence import Recur, Recurrence, StandIns, stand_in_for_scans

IMPLEMENTATION = "castwell_paged"
NO_ATTENTION_INTERFACE = "no layer of it uses transformers' attention interface"
_TRIAL = "castwell_trial"
_KEEP_ALL_LOGITS = 0  # as `logits_to_keep`


class UnsupportedModelError(StartError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} is not supported: {cause}")
        self.cause = cause


class Attention(NamedTuple):
    """How one layer attends."""

    layer: int  # whose keys and values it reads
    scale: float
    window: int = 0  # 0 for none, here and below
    soft_cap: float = 0.0
    sinks: torch.Tensor | None = None  # for each head, the score of a key that has no value
    is_chunked: bool = False  # the window does not slide, but starts at each multiple of its size
    shares_keys: bool = False  # they are an earlier layer's, which has put them in the cache
    looks_ahead_in_images: bool = True  # if they are bidirectional


# Takes queries, keys and values, and gives the result, all as [row, head, size].
Attend = Callable[[Attention, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class AttentionSample(NamedTuple):
    """A layer's inputs for one token, as [1, head, size]."""

    attention: Attention
    queries: torch.Tensor
    keys: torch.Tensor
    values: torch.Tensor


class RecurrenceSample(NamedTuple):
    recurrence: Recurrence
    inputs: list[torch.Tensor]  # for one token


class StockModel:
    def __init__(self, model: Any, context: int | None = None) -> None:
        """One token goes through the model, to show its layers.

        A window that holds the whole context counts as none.
        """
        self._model = model
        self.device: torch.device = model.device
        # Not the whole model's, as its vision encoder may be running on another thread.
        self._config = model.config.get_text_config()
        stand_in_for_scans(model)
        trial = _Trial(self._config, context)
        zero = torch.zeros(1, dtype=torch.long, device=model.device)
        # Without one, transformers would read the positions, which have no values on "meta".
        mask = torch.ones_like(zero)[None]
        with torch.no_grad():
            self._forward(_TRIAL, zero, zero, zero, trial.attend, trial.recur, mask)
        if not trial.attentions:
            name = type(model).__name__
            raise UnsupportedModelError(name, NO_ATTENTION_INTERFACE)
        self.attentions = trial.attentions
        self.recurrences = trial.recurrences

    def logits(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        outputs: torch.Tensor | None,
        attend: Attend,
        recur: Recur,
    ) -> torch.Tensor:
        """`outputs` are the rows whose logits are wanted, or None for all.

        The positions are [row], or [3, row] for M-RoPE.
        """

        def attend_rows(module: Any, inputs: list[torch.Tensor], *_: object) -> torch.Tensor:
            queries, keys, values = (_by_row(tensor) for tensor in inputs)
            if getattr(module, "attn_temperature_tuning", False) and not module.use_rope:
                queries = _with_true_temperature(module, queries, positions)
            return attend(self.attentions[module].attention, queries, keys, values)

        return self._forward(IMPLEMENTATION, tokens, positions, outputs, attend_rows, recur)

    def _forward(
        self,
        implementation: str,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        outputs: torch.Tensor | None,
        attend: Callable[..., torch.Tensor],
        recur: Recur,
        mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        own_implementation = self._config._attn_implementation
        self._config._attn_implementation = implementation
        try:
            result = self._model(
                input_ids=tokens[None],
                position_ids=positions.unsqueeze(-2),
                logits_to_keep=_KEEP_ALL_LOGITS if outputs is None else outputs,
                attention_mask=mask,
                use_cache=False,
                attend=attend,
                stand_ins=StandIns(recur),
            )
        finally:
            self._config._attn_implementation = own_implementation
        logits: torch.Tensor = result.logits[0]
        return logits


class _Mask(NamedTuple):
    window: int
    is_chunked: bool = False


class _Trial:
    """Notes what each layer asks of its stand-in."""

    def __init__(self, config: Any, context: int | None) -> None:
        self.attentions: dict[torch.nn.Module, AttentionSample] = {}
        self.recurrences: list[RecurrenceSample] = []
        self._context = context
        self._only_windows_look_ahead = config.model_type.startswith("gemma4")
        self._owners: dict[tuple[torch.Tensor, torch.Tensor, _Mask], int] = {}

    def attend(
        self, module: Any, inputs: list[torch.Tensor], mask: object, options: dict[str, Any]
    ) -> torch.Tensor:
        name = type(module).__name__
        if module in self.attentions:
            raise UnsupportedModelError(name, "a layer attends more than once in a pass")
        if not getattr(module, "is_causal", True):
            raise UnsupportedModelError(name, "its tokens attend to later ones")
        queries, keys, values = inputs
        if not isinstance(mask, _Mask):  # the model makes its masks by itself
            mask = _Mask(options.get("sliding_window") or 0)
        looks_ahead = bool(mask.window) or not self._only_windows_look_ahead
        if self._context and mask.window >= self._context:
            mask = _Mask(0)
        owner = self._owners.setdefault((keys, values, mask), module.layer_idx)
        attention = Attention(
            layer=owner,
            scale=options.get("scaling") or queries.shape[-1] ** -0.5,
            window=mask.window,
            soft_cap=options.get("softcap") or 0.0,
            sinks=options.get("s_aux"),
            is_chunked=mask.is_chunked,
            shares_keys=owner != module.layer_idx,
            looks_ahead_in_images=looks_ahead,
        )
        self.attentions[module] = AttentionSample(attention, *map(_by_row, inputs))
        return queries.new_zeros((1, queries.shape[1], values.shape[-1]))

    def recur(self, recurrence: Recurrence, inputs: list[torch.Tensor]) -> torch.Tensor:
        self.recurrences.append(RecurrenceSample(recurrence, inputs))
        results, _ = recurrence.scan(recurrence.empty_state(inputs), inputs)
        return results


def _describe_mask(config: Any, local_size: int | None = None, **_: object) -> _Mask:
    """Some families name their window only here, and Llama 4 its chunks."""
    if not local_size:
        return _Mask(0)
    return _Mask(local_size, local_size == getattr(config, "attention_chunk_size", None))


def _with_true_temperature(
    module: Any, queries: torch.Tensor, positions: torch.Tensor
) -> torch.Tensor:
    """Llama 4 scales a query by its place in the batch, which it takes for its position."""

    def scales(places: torch.Tensor) -> torch.Tensor:
        steps = torch.floor((places.float() + 1) / module.floor_scale)
        return torch.log1p(steps) * float(module.attn_scale) + 1

    corrections = scales(positions) / scales(torch.arange(len(queries), device=queries.device))
    return (queries * corrections[:, None, None]).to(queries.dtype)


def _by_row(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[0].transpose(0, 1)


def _attention_forward(
    module: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    attention_mask: object,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """transformers passes [1, head, row, size], and expects [1, row, head, size] and no weights."""
    if "attend" not in options:
        name = type(module).__name__
        raise UnsupportedModelError(name, "Castwell lacks its kind of attention")
    attended = options["attend"](module, [queries, keys, values], attention_mask, options)
    return attended[None], None


AttentionInterface.register(IMPLEMENTATION, _attention_forward)
AttentionInterface.register(_TRIAL, _attention_forward)
# Only the trial has masks. To make one, transformers reads the positions on the host.
AttentionMaskInterface.register(_TRIAL, _describe_mask)
