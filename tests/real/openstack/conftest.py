"""A test that takes only `lab` has a project of its own. Those run side by side, as each mostly waits for the cloud."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

_AT_ONCE = int(os.environ.get("OPENSTACK_TESTS_AT_ONCE", "4"))
_SECONDS = 1800


def _takes_lab(item):
    return "lab" in getattr(item, "fixturenames", ()) and "_labs" in item.fixturenames


def pytest_collection_modifyitems(items):
    for item in items:
        if "_labs" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.timeout(_SECONDS))  # it may be waiting for its turn


@pytest.fixture(scope="session", autouse=True)
def _labs(request, tmp_path_factory):
    from tests.real.openstack.bed import Lab

    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    assert os.environ.get("OS_CLOUD") == "testbed", "run these with `BEDS=openstack make test-real`"

    def play(test, folder):
        lab = Lab(folder)
        try:
            test(lab)
        finally:
            lab.clean_up()

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        tests = filter(_takes_lab, request.session.items)
        yield {each.nodeid: threads.submit(play, each.function, tmp_path_factory.mktemp("lab")) for each in tests}
        threads.shutdown(cancel_futures=True)


@pytest.fixture
def lab(request, _labs):
    return _labs[request.node.nodeid]


def pytest_pyfunc_call(pyfuncitem):
    if not _takes_lab(pyfuncitem):
        return None
    pyfuncitem.funcargs["lab"].result()
    return True
