"""The state store: history, rejects, saved pipelines, and the tables of other distributions.

`__init__.pyi` lists the public names. Each is imported on first use, since a plain copy must not
load SQLAlchemy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
