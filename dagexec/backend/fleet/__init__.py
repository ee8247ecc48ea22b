"""The Celery side. Nothing outside this package imports Celery, and only fleets import it."""
