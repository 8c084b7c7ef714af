"""What a host, such as setu-server, can do with a `Workspace`. `host.pyi` lists the names."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__package__, __file__)
