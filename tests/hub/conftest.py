from tests.bus.conftest import cleanup, new_socket  # noqa: F401
