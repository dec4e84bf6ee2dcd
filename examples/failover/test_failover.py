import pytest


@pytest.fixture
def env(encamp_fresh):
    """The machines as they were after `up`, whatever the last test did to them, with the store running."""
    for name in "primary", "replica", "proxy":
        encamp_fresh.machines[name].run("store start")
    return encamp_fresh


def ask(env, request):
    return env.machines["client"].run(f"store {env.machines['proxy'].address} {request}").stdout.strip()


def test_the_replica_has_what_was_written_before_the_primary_lost_power(env):
    assert ask(env, "set colour red") == "primary: red"
    env.stop("primary", hard=True)
    assert ask(env, "get colour") == "replica: red"


def test_the_proxy_goes_round_a_partition_and_comes_back(env):
    with env.partition("proxy", "primary"):
        assert ask(env, "get colour") == "replica: nothing"
    assert ask(env, "get colour") == "primary: nothing"


def test_a_frozen_primary_is_passed_over_and_keeps_its_memory(env):
    ask(env, "set colour green")
    env.pause("primary")
    assert ask(env, "get colour") == "replica: green"
    env.start("primary")
    assert ask(env, "get colour") == "primary: green"


def test_the_client_is_told_when_both_are_gone(env):
    env.partition("proxy", "primary")
    env.stop("replica", hard=True)
    assert ask(env, "get colour") == "nobody answers"
