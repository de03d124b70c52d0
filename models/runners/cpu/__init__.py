"""The tuned CPU runner: a whole forward pass is one call to a numba kernel on each thread.

From the top down:

    runner, packing, batch, buffers       prepare a pass, in Python
    decoder                               the pass
    linear, formats, attention, rope,     its steps
    kv_cache, norms
    tile, simd, thread_pool               what the steps are made of
    intrinsics, features                  teach numba this processor's instructions

Activations are float32, or uint16 for bfloat16. The residual stream is always float32.
"""
