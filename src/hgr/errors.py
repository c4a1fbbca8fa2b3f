"""The errors and warnings that users meet."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message is one sentence that names the cause."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""


class UnseenLevelWarning(UserWarning):
    """New rows hold labels that the fit never saw. They count as average."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or give the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}: run `pip install '.[{extra}]'` in hgr's source folder."
        ) from error
