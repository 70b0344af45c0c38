"""What each client's data was worth to a federated model, and how sure that figure is.

`__init__.pyi` lists the public API. Every other module is internal and may change. A name is imported on
first use, so that `import flce` and `flce --help` do not wait for torch.
"""

from contextlib import suppress
from pathlib import Path

# A checkout without symbolic links, as on Windows, has pipelines/, tracking/ and configs/ beside flce/.
if (Path(__file__).parent / "pipelines").is_file():
    __path__.append(str(Path(__file__).parents[1]))

with suppress(ModuleNotFoundError):  # Engines also run where only torch and Lightning are installed.
    import lazy_loader

    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
