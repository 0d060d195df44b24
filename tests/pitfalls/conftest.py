from tests.cuda.conftest import force  # noqa: F401
