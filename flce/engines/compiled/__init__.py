"""The compiled engine: Numba kernels that train and score many MLPs in the lanes of SIMD vectors."""
