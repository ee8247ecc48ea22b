"""Coordinating runs whose tasks run on Celery workers."""
