import os
import sys
from pathlib import Path

import pytest

from tests.api.lab import lab  # noqa: F401


@pytest.fixture(params=["oldest", "newest"])
def ansible(request):
    """A PATH on which that Ansible comes first. Every other test runs the one that is installed with Encamp."""
    first = Path(os.environ["TESTBED_ANSIBLE"], request.param, "bin")
    return f"{first}:{Path(sys.executable).parent}:{os.environ['PATH']}"
