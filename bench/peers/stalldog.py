from stalldog_worker import App, Job

from . import tick

app = App(concurrency=10)


@app.task(queue="bench")
async def noop(job: Job) -> None:
    tick()


if __name__ == "__main__":
    app.run()
