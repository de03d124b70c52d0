"""The tuned CPU runner: a whole forward pass is one call to a numba kernel on each thread.

From the top down:

    runner, packing, planning, batch, buffers    prepare a pass, in Python
    decoder, plans                               the pass, and what it is told of each layer
    embedding, linear, formats, rope, attention, its steps
    kv_cache, convolution, delta_net, norms
    activations, tile, simd, thread_pool         what the steps are made of
    intrinsics, features                         teach numba this processor's instructions

Activations are float32, or uint16 for bfloat16. The residual stream is always float32, as is
recurrent state.
"""
