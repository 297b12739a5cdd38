from tests.patterns.conftest import bus, start  # noqa: F401
