"""The batched engine: many coalitions at once in torch, on the CPU or a CUDA GPU."""
