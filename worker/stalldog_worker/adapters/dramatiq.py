from stalldog_agent.dramatiq import watch

__all__ = ["watch"]
