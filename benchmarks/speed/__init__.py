"""How fast the engines are, against a plain PyTorch loop. Run it with `python -m benchmarks.speed`."""
