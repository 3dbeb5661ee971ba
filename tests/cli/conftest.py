from tests.engine.conftest import project  # noqa: F401
from tests.postgres.server import postgres, postgres_server  # noqa: F401
