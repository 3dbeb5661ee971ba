"""The step of the runners that call the Starlake CLI, which has no transaction and no journal."""
