"""Runs the unit tests of `metadata/tests`, each in a throwaway DuckDB database."""
