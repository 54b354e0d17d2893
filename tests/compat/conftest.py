from tests.bus.conftest import cleanup, ipc, new_socket, socket_path  # noqa: F401
