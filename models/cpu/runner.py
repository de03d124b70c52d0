"""Packs a stock model's weights for the kernels, and runs batches through them."""

import mmap
from typing import Any

import numpy as np
import torch

from models.batch import PAGE_TOKENS, Chunk, Logits, TokenIds
from models.cpu import kernels
from models.cpu.kernels import Array
from models.cpu.simd import HAS_BFLOAT16, LANES
from models.cpu.team import Team
from models.cpu.tile import PANEL, TILE_ROWS

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_SPAN_ROWS = 2 * TILE_ROWS


def can_run(model: Any, context: int) -> bool:
    config = model.config
    if config.model_type not in _FAMILIES or model.device.type != "cpu":
        return False
    layer = model.model.layers[0]
    return (
        (model.dtype == torch.float32 or (model.dtype == torch.bfloat16 and HAS_BFLOAT16))
        and type(layer.mlp.down_proj) is torch.nn.Linear
        and layer.mlp.down_proj.bias is None
        and layer.self_attn.o_proj.bias is None
        and config.hidden_act == "silu"
        and (getattr(config, "sliding_window", None) or context) >= context
        and not any(
            size % PANEL for size in (config.hidden_size, 2 * config.intermediate_size, layer.self_attn.head_dim)
        )
    )


def _zeros(size: int, dtype: Any) -> Array:
    """Memory aligned to a page, and in huge pages where the system allows."""
    memory = mmap.mmap(-1, max(size * np.dtype(dtype).itemsize, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, size)


def _flat(tensor: torch.Tensor, dtype: torch.dtype) -> Array:
    tensor = tensor.detach().to(dtype).reshape(-1)
    return (tensor.view(torch.uint16) if dtype == torch.bfloat16 else tensor).numpy()


def _floats(tensors: list[torch.Tensor]) -> Array:
    return _flat(torch.cat(tensors), torch.float32) if tensors else np.empty(0, np.float32)


class CpuRunner:
    name = "tuned"

    def __init__(self, model: Any, context: int, threads: int) -> None:
        config, decoder = model.config, model.model
        attentions = [layer.self_attn for layer in decoder.layers]
        self._activation = np.uint16 if model.dtype == torch.bfloat16 else np.float32
        self._context, self._threads, self._team = context, threads, Team(threads)
        self._token_count = model.lm_head.out_features
        self._shape = kernels.Shape(
            layers=len(decoder.layers),
            hidden=config.hidden_size,
            intermediate=config.intermediate_size,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            head_size=attentions[0].head_dim,
            vocabulary=-(-self._token_count // PANEL) * PANEL,
            pages=0,
            epsilon=config.rms_norm_eps,
            scale=attentions[0].scaling,
        )
        exact = all(p.dtype == torch.bfloat16 or torch.equal(p, p.bfloat16().float()) for p in model.parameters())
        stored = torch.bfloat16 if exact else torch.float32
        self._head = _flat(model.lm_head.weight, stored).copy()
        tied = decoder.embed_tokens.weight is model.lm_head.weight
        cosines, sines = decoder.rotary_emb(torch.zeros(1), torch.arange(context)[None])
        half = self._shape.head_size // 2
        norms = [norm for layer in decoder.layers for norm in (layer.input_layernorm, layer.post_attention_layernorm)]
        self._weights = kernels.Weights(
            embeddings=self._head if tied else _flat(decoder.embed_tokens.weight, stored).copy(),
            matrices=self._pack(model, stored),
            norms=_floats([norm.weight for norm in (*norms, decoder.norm)]),
            biases=_floats([p.bias for a in attentions for p in (a.q_proj, a.k_proj, a.v_proj) if p.bias is not None]),
            head_norms=_floats([n.weight for a in attentions if hasattr(a, "q_norm") for n in (a.q_norm, a.k_norm)]),
            rotations=_flat(torch.cat([cosines[0, :, :half], sines[0, :, :half]], dim=1), torch.float32),
        )
        self._slots: list[int] = []  # where each output's row is among the kernel's, which has wide ones first
        self._wide_outputs = 0
        self.allocate(0)

    def _pack(self, model: Any, dtype: torch.dtype) -> Array:
        shape, per_word = self._shape, 4 // dtype.itemsize
        size = sum(p.numel() for p in model.model.layers.parameters() if p.dim() == 2) + shape.vocabulary * shape.hidden
        packed, filled = _zeros(size, np.uint16 if dtype == torch.bfloat16 else np.float32), 0

        def add(matrix: torch.Tensor) -> None:
            nonlocal filled
            words = matrix.detach().to(dtype).view(torch.int32).reshape(-1, PANEL, matrix.shape[-1] // per_word)
            target = torch.from_numpy(packed[filled : filled + matrix.numel()].view(np.int32))
            target.view(len(words), -1, PANEL).copy_(words.transpose(1, 2))
            filled += matrix.numel()

        for layer in model.model.layers:
            attention, mlp = layer.self_attn, layer.mlp
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj):
                add(projection.weight)
            add(torch.cat([p.weight.view(-1, PANEL // 2, shape.hidden) for p in (mlp.gate_proj, mlp.up_proj)], dim=1))
            add(mlp.down_proj.weight)
        add(torch.nn.functional.pad(model.lm_head.weight, (0, 0, 0, shape.vocabulary - self._token_count)))
        return packed

    def page_bytes(self) -> int:
        shape = self._shape
        return 2 * shape.layers * shape.kv_heads * PAGE_TOKENS * shape.head_size * np.dtype(self._activation).itemsize

    def allocate(self, pages: int) -> None:
        self._shape = self._shape._replace(pages=pages)
        size = pages * self.page_bytes() // 2 // np.dtype(self._activation).itemsize
        self._cache = _zeros(size, self._activation), _zeros(size, self._activation)
        for half in self._cache:
            half.fill(0)  # claims the memory now, so that running short of it shows at start
        self._make_room(1)

    def _make_room(self, rows: int) -> None:
        shape, activation, self._room = self._shape, self._activation, rows
        attention_width = shape.heads * shape.head_size
        scratch = TILE_ROWS * (-(-self._context // PANEL) * PANEL + shape.head_size + LANES) + PANEL
        scratch = -(-scratch // PANEL) * PANEL
        self._buffers = kernels.Buffers(
            *self._cache,
            residual=_zeros(rows * shape.hidden, np.float32),
            picked=_zeros(rows * shape.hidden, np.float32),
            normed=_zeros(rows * shape.hidden, activation),
            qkv=_zeros(rows * (attention_width + 2 * shape.kv_heads * shape.head_size), np.float32),
            queries=_zeros(rows * attention_width, activation),
            attended=_zeros(rows * attention_width, activation),
            gated=_zeros(rows * shape.intermediate, activation),
            logits=_zeros(rows * shape.vocabulary, np.float32),
            scratch=_zeros(self._threads * scratch, np.float32).reshape(self._threads, -1),
            staging=_zeros(self._threads * scratch, activation).reshape(self._threads, -1),
        )

    def copy_page(self, source: int, target: int) -> None:
        for half in self._cache:
            pages = half.reshape(self._shape.layers, self._shape.pages, -1)
            for layer in pages:
                layer[target] = layer[source]

    def run(self, chunks: list[Chunk]) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        table_starts: list[int] = []
        tables: list[int] = []
        output_spans: list[int] = []
        other_spans: list[int] = []
        wide: list[int] = []
        narrow: list[int] = []
        for chunk in chunks:
            first, end = len(tokens), len(tokens) + len(chunk.tokens)
            tokens += chunk.tokens
            positions += range(chunk.position, chunk.position + len(chunk.tokens))
            table_starts += [len(tables)] * len(chunk.tokens)
            tables += chunk.pages
            first_output = end - len(chunk.wide)
            for row in range(first, end, _SPAN_ROWS):
                count = min(_SPAN_ROWS, end - row)
                (output_spans if row + count > first_output else other_spans).extend((row, count))
            for row, is_wide in enumerate(chunk.wide, first_output):
                (wide if is_wide else narrow).append(row)
        if len(tokens) > self._room:
            self._make_room(2 * len(tokens))
        outputs = wide + narrow
        self._slots, self._wide_outputs = sorted(range(len(outputs)), key=outputs.__getitem__), len(wide)
        arrays = [np.array(part, np.int64) for part in (tokens, positions, table_starts, tables)]
        spans = np.array(output_spans + other_spans, np.int64)
        rows = kernels.Rows(*arrays, spans, len(output_spans) // 2, np.array(outputs, np.int64), len(wide))  # type: ignore[call-arg, arg-type]
        self._team.run(kernels.forward, self._shape, self._weights, self._buffers, rows)

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        slot, shape = self._slots[output], self._shape
        if slot < self._wide_outputs:
            row = self._buffers.logits[slot * shape.vocabulary :][: self._token_count]
            return row if tokens is None else row[tokens]
        tokens = np.arange(self._token_count) if tokens is None else tokens
        logits = np.empty(len(tokens), np.float32)
        kernels.some_logits(self._head, self._buffers.normed, slot, shape.hidden, tokens, logits)
        return logits
