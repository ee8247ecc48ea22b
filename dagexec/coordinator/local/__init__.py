"""Coordinating a run whose tasks run on this machine."""
