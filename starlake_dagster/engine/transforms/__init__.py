"""The step of a transform: what it owes, and the rows of each interval."""
