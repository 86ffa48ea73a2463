"""Health and self-exit for workers that already exist: `watch`, in one module for each library.

`bullmq`, `celery`, `rq` and `loop` are public. Each imports only its own library.
"""
