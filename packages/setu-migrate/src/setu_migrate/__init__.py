"""Move a whole database: its schema, its rows and its changes, with a proof at the end.

`__init__.pyi` lists the public names. Each is imported on first use, so that `setu --help` stays
quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
