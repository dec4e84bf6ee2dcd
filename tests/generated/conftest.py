import itertools
import os
from contextlib import contextmanager

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.cli.conftest import QuickProject


def examples(number):
    """Settings for a test of `number` examples, the same on every run. EXAMPLES=20 tries 20 times as many new ones."""
    factor = int(os.environ.get("EXAMPLES", "0"))
    return settings(
        max_examples=number * (factor or 1),
        derandomize=not factor,
        database=None,
        deadline=None,
        # Shrinking can take longer than a test may, so only the long run does it.
        phases=[Phase.generate, Phase.shrink] if factor else [Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@pytest.fixture
def new_project(tmp_path):
    """Makes a project with a state of its own for each example. Its commands run in this process."""
    numbers = itertools.count()

    @contextmanager
    def made(**variables):
        project = QuickProject(tmp_path / str(next(numbers)))
        project.environ.update(variables, HOME=str(tmp_path), CONTAINER_HOST=f"unix://{tmp_path}/no-podman.sock")
        with pytest.MonkeyPatch.context() as patch:
            for name, value in project.environ.items():
                patch.setenv(name, value)
            patch.chdir(project.folder)
            try:
                yield project
            finally:
                if project.folders():
                    project.clean_up()

    return made
