from stalldog_agent.bullmq import watch

__all__ = ["watch"]
