import sys

import pytest


@pytest.fixture(autouse=True)
def one_torch_thread():
    """Beside other test workers, torch's threads wait for each other at every small operation."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
