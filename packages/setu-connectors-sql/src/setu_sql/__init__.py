"""Setu's sources and sinks for SQL databases, and the `Dialect` that adds another database.

`__init__.pyi` lists the public names. Each is imported on first use, so that listing the plugins
stays quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
