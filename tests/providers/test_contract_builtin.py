from encamp.testing import ProviderContract


class TestLocal(ProviderContract):
    file = """
        providers: {here: {type: local}}
        machines: {web: {}}
    """


class TestStatic(ProviderContract):
    file = """
        providers: {lab: {type: static}}
        machines: {legacy: {address: 127.0.0.1, ready: none}}
    """
