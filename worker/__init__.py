"""Job records, job files, and the Celery app that runs jobs."""
