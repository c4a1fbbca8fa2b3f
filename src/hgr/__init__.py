"""Find what depends on what in a table or a genome, how, and which few columns matter."""

import lazy_loader

from hgr.base import fork as _fork  # noqa: F401  # it must watch before any fork

# The public names are listed in __init__.pyi and load on first use, so that a command
# pays only for the libraries it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
