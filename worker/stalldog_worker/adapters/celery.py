from stalldog_agent.celery import watch

__all__ = ["watch"]
