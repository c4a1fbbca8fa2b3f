"""Neural common features: the only importer of PyTorch, which loads when a name is first used."""

from typing import Any

import lazy_loader

from hgr.errors import require

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__:
        require("torch", "nn")
    return _load(name)
