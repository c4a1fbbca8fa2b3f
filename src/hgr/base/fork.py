"""polars' threads do not survive a fork, and work sent to them in the child waits for ever.

Computing on frames and genotypes therefore keeps to single-column operations, which need none.
What cannot, such as reading a file, is refused.
"""

import os
from contextlib import suppress
from pathlib import Path

from hgr.errors import InputError

_started_in: int | None = None  # the process in which polars' threads were last seen


def check_polars_threads() -> None:
    """Refuse, where polars would hang."""
    if _started_in not in (None, os.getpid()):
        raise InputError(
            "This needs polars' threads, which a forked process loses: do it before forking, or "
            'start processes with multiprocessing.get_context("spawn").'
        )


def _look_for_threads() -> None:
    global _started_in
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # a thread may end meanwhile
            if name.read_bytes() == b"polars-0\n":
                _started_in = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_look_for_threads)
