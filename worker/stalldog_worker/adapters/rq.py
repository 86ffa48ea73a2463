from stalldog_agent.rq import SimpleWorker, Worker, watch

__all__ = ["SimpleWorker", "Worker", "watch"]
