from tests.engine.conftest import project, pytest_generate_tests, runner_name  # noqa: F401
from tests.postgres.server import postgres, postgres_server  # noqa: F401
