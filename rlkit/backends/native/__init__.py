"""The `numba` backend: a step becomes loops, and the loops become machine code through llvmlite.

tracer -> lowering (rules for ATen operations) -> fusion -> tiling -> kernel -> program -> jit.
"""
