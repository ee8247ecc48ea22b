"""The Python interface. It picks the backend and the store."""
