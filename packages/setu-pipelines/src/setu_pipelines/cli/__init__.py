"""The `setu` command. `__init__.pyi` lists what other distributions' commands may use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
