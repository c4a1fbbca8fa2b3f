"""Paths in place of data. Light to import, since most calls are given a frame."""

import os
from typing import Any

from hgr.core.encoding import Types
from hgr.errors import InputError


def names_files(data: Any) -> bool:
    """Whether `data` is a path or a list of them."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def counted_if_files(
    data: Any, weights: Any, types: Types | None, client: Any = None
) -> tuple[Any, Any, Types | None]:
    """Paths as the marginals of their tables, which then hold the weights and types."""
    if not names_files(data):
        return data, weights, types
    from hgr.counting.count import marginals
    from hgr.genome.formats import is_genotypes

    if is_genotypes(data if isinstance(data, list | tuple) else [data]):
        raise InputError("These are genotype files: open them with hgr.read_genotypes first.")
    return marginals(data, weights=weights, types=types, client=client), None, None
