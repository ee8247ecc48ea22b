"""A team's side of a fleet: its tasks, and the worker that may run them. Copy it and edit it."""
