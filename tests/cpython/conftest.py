from tests.cpython.subjects import python, subject  # noqa: F401
