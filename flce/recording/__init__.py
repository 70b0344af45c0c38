"""Recordings: a real federation's rounds on disk, to be valued without the clients' data.

The names in `__init__.pyi` are imported on first use, since writing a recording needs no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
