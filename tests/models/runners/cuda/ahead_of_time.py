"""Compiles each kernel for a compute capability, at real models' sizes. This needs no card."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from castwell.models.runners.cuda.attention_kernels import attend, merge_splits
from castwell.models.runners.cuda.layer_kernels import (
    add_and_rms_norm,
    rope_and_cache,
    silu_and_multiply,
)
from castwell.models.runners.cuda.sampler_kernel import score

SHARED_MEMORY = 99 << 10  # of the smallest recent cards


def attention_case(dtype, size, keys, splits):
    out = "fp32" if splits > 1 else dtype
    types = f"*{dtype} *{dtype} *{dtype} *i32 *i32 *{out} *fp32 fp32 i32 fp32"
    return attend, types, (4, size, size, 64, keys, splits)


# Each is a kernel, the types of its run-time arguments, and the values of the others.
CASES = [
    attention_case("bf16", size=128, keys=64, splits=1),
    attention_case("bf16", size=256, keys=32, splits=16),
    attention_case("fp16", size=64, keys=64, splits=4),
    (merge_splits, "*fp32 *fp32 *bf16", (96, 128, 16)),
    (add_and_rms_norm, "*fp32 *bf16 *bf16 *bf16 fp32", (5120, 8192)),
    (rope_and_cache, "*bf16 *i32 *i32 *fp32 *fp32 *bf16 *bf16 *bf16 fp32", (16, 8, 128, True)),
    (silu_and_multiply, "*bf16 *bf16", (6144, 1024)),
    (score, "*fp32 *i32 *i64 *fp32 *fp32 *i64 *fp32", (151936, 2048)),
]


def compile_for(capability, kernel, types, constants):
    all_types = types.split() + ["constexpr"] * len(constants)
    signature = dict(zip(kernel.arg_names, all_types, strict=True))
    named_constants = dict(zip(kernel.arg_names[-len(constants) :], constants, strict=True))
    source = ASTSource(kernel, signature, named_constants)
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": 2})


if __name__ == "__main__":
    for kernel, types, constants in CASES:
        compiled = compile_for(int(sys.argv[1]), kernel, types, constants)
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= SHARED_MEMORY
        print(kernel.__name__)
