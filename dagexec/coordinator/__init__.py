"""The loops that join the scheduler to a backend and a store."""
