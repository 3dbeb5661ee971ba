"""The step of a load: its waiting files, its archive and its rebuilds."""
