import dramatiq
from shared import QUEUE, URL, job, redis_client, to_send

if URL.startswith("amqp"):
    from dramatiq.brokers.rabbitmq import RabbitmqBroker

    broker = RabbitmqBroker(url=f"{URL}?heartbeat=0", confirm_delivery=True)
else:
    import redis
    from dramatiq.brokers.redis import RedisBroker

    broker = RedisBroker(client=redis_client(redis))

# It would open a port of its own, the same for every worker.
broker.middleware[:] = [it for it in broker.middleware if type(it).__name__ != "Prometheus"]
dramatiq.set_broker(broker)
actor = dramatiq.actor(job, queue_name=QUEUE)

if __name__ == "__main__":
    for _ in to_send():
        actor.send()
