import os
import shutil

import pytest

from tests.real.helm.support import CHART
from tests.real.kubernetes.conftest import bed  # noqa: F401


@pytest.fixture(autouse=True)
def major(request, monkeypatch, tmp_path):
    """Puts Helm 4 on the PATH, or the one that a test's parameter names."""
    number = getattr(request, "param", 4)
    assert os.environ.get(f"TESTBED_HELM{number}"), "run these with `BEDS=helm make test-real`"
    monkeypatch.setenv("PATH", f"{os.environ[f'TESTBED_HELM{number}']}:{os.environ['PATH']}")
    for name in ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"):
        monkeypatch.setenv(name, str(tmp_path / "helm"))
    return number


@pytest.fixture
def declare(project, bed):  # noqa: F811
    """Writes encamp.yaml with these releases, beside the chart."""
    shutil.copytree(CHART, project.folder / "chart")

    def write(releases, more=""):
        provider = f"{{type: kubernetes, namespace: {bed.namespace}}}"
        project.write(f"name: shop\nproviders: {{k8s: {provider}}}\nreleases: {releases}\n{more}")

    return write
