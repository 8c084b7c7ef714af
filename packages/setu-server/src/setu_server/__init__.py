"""Setu unattended: the scheduler, workers, agent, HTTP API and console.

`__init__.pyi` lists what an extension needs. Each name is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
