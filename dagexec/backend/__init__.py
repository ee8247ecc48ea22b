"""Where attempts run: on threads, in guarded processes, and on a Celery fleet."""
