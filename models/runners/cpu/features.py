"""The instructions that numba will compile for. NUMBA_CPU_FEATURES overrides the processor's."""

from numba.core.registry import cpu_target

_, _, _feature_list = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = _feature_list.split(",")

LANES = 16 if "+avx512f" in _FEATURES else 8  # float32 values in a register
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
HAS_VNNI = "+avx512vnni" in _FEATURES
HAS_INT8 = HAS_VNNI or (LANES == 8 and "+avx2" in _FEATURES)
