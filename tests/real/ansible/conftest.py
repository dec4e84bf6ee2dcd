import os
import sys
from pathlib import Path

import pytest

from tests.api.lab import lab  # noqa: F401


@pytest.fixture(params=["own", "oldest", "newest"])
def ansible(request):
    """A PATH on which that Ansible comes first."""
    own = Path(sys.executable).parent
    first = own if request.param == "own" else Path(os.environ["TESTBED_ANSIBLE"], request.param, "bin")
    return f"{first}:{own}:{os.environ['PATH']}"
