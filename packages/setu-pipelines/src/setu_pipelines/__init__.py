"""The setu command, pipeline documents, stored state and verification.

`__init__.pyi` lists the public names. Each is imported on first use, so that `setu --help` stays
quick. A distribution that builds on this one also has `host`, `hooks`, `store` and `cli`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
