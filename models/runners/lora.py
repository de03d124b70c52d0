"""LoRA adapters in plain torch, for a batch in which each row may have another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch


class Lora(NamedTuple):
    """One module's part of an adapter. It adds `b @ a` to the weight."""

    a: torch.Tensor  # [rank, input]
    b: torch.Tensor  # [output, rank], already scaled


# By the stock module. The first of a list has the number 1, as 0 stands for the base model.
Adapter = dict[torch.nn.Module, Lora]


def sizes_of(module: Any) -> tuple[int, int]:
    """Return a module's inputs and outputs."""
    if hasattr(module, "in_features"):
        return module.in_features, module.out_features
    inputs, outputs = module.weight.shape  # an embedding, or GPT-2's Conv1D
    return inputs, outputs


class LoraStack:
    """All adapters' terms for projections that read the same input, side by side.

    Each row goes through all of them, and is masked to its own. So the shapes never change and
    the host need not know the rows, as a CUDA graph requires.
    """

    def __init__(
        self, modules: Sequence[torch.nn.Module], adapters: list[Adapter], like: torch.Tensor
    ) -> None:
        a_parts = []
        b_blocks = []
        owners = []
        for module in modules:
            b_parts = [torch.empty(sizes_of(module)[1], 0)]
            for number, adapter in enumerate(adapters, start=1):
                if module in adapter:
                    a_parts.append(adapter[module].a)
                    b_parts.append(adapter[module].b)
                    owners += [number] * len(adapter[module].a)
            b_blocks.append(torch.cat(b_parts, dim=1))
        self._a = torch.cat(a_parts).to(like).T
        self._b = torch.block_diag(*b_blocks).to(like).T  # type: ignore[no-untyped-call]
        self._owners = torch.tensor(owners, dtype=torch.int32, device=like.device)

    def add_to(self, out: torch.Tensor, source: torch.Tensor, adapters: torch.Tensor) -> None:
        """`source` is rows or token ids, and `adapters` has each row's number."""
        shrunk = source @ self._a if source.is_floating_point() else self._a[source]
        # A product with 0 would let another adapter's overflow through.
        shrunk.masked_fill_(self._owners != adapters[:, None], 0)
        out.addmm_(shrunk, self._b)


class StockAdapters:
    """Adds the adapters' terms to the stock modules' results."""

    def __init__(self, model: Any, adapters: list[Adapter]) -> None:
        like = model.get_input_embeddings().weight
        modules = dict.fromkeys(module for adapter in adapters for module in adapter)
        self._stacks = {module: LoraStack([module], adapters, like) for module in modules}
        self._head = model.get_output_embeddings()

    @contextmanager
    def applied(self, adapters: torch.Tensor, outputs: torch.Tensor | None) -> Iterator[None]:
        """`adapters` has each row's number. The head sees only the rows in `outputs`, if given."""
        with ExitStack() as hooks:
            for module, stack in self._stacks.items():
                own = adapters
                if module is self._head and outputs is not None:
                    own = adapters[outputs]
                hooks.enter_context(module.register_forward_hook(partial(_add_term, stack, own)))
            yield


def _add_term(
    stack: LoraStack,
    adapters: torch.Tensor,
    _module: torch.nn.Module,
    inputs: tuple[torch.Tensor, ...],
    out: torch.Tensor,
) -> None:
    source = inputs[0]
    rows = source.flatten(0, -2) if source.is_floating_point() else source.flatten()
    stack.add_to(out.view(-1, out.shape[-1]), rows, adapters)
