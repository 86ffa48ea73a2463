from stalldog_agent.loop import Loop, watch

__all__ = ["Loop", "watch"]
