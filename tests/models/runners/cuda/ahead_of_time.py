"""Compiles each kernel for a compute capability, at real models' sizes. This needs no card."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from castwell.models.runners.cuda import kernels, sampler_kernel

SHARED_MEMORY = 99 << 10  # of the smallest recent cards


def attention(dtype, size, step, splits):
    types = f"*{dtype} " * 3 + f"*i32 *i32 *{'fp32' if splits > 1 else dtype} *fp32 fp32 i32 fp32"
    return kernels.attend, types, (4, size, size, 64, step, splits)


for kernel, types, constants in [
    attention("bf16", 128, 64, 1),
    attention("bf16", 256, 32, 16),
    attention("fp16", 64, 64, 4),
    (kernels.merge_splits, "*fp32 *fp32 *bf16", (96, 128, 16)),
    (kernels.add_and_normalize, "*fp32 *bf16 *bf16 *bf16 fp32", (5120, 8192)),
    (kernels.place, "*bf16 *i32 *i32 *fp32 *fp32 *bf16 *bf16 *bf16 fp32", (16, 8, 64, True)),
    (kernels.gate, "*bf16 *bf16", (6144, 1024)),
    (sampler_kernel.score, "*fp32 *i32 *i64 *fp32 *fp32 *i64 *fp32", (151936, 2048)),
]:
    signature = dict(
        zip(kernel.arg_names, types.split() + ["constexpr"] * len(constants), strict=True)
    )
    source = ASTSource(
        kernel, signature, dict(zip(kernel.arg_names[-len(constants) :], constants, strict=True))
    )
    compiled = triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32), {"num_stages": 2})
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= SHARED_MEMORY
    print(kernel.__name__)
