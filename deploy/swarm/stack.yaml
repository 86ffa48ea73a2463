# The example stack on Swarm:  docker stack deploy --compose-file stack.yaml stalldog
# A stalled task exits when the watchdog lets it, and Swarm starts another. No socket is needed.
version: "3.8"

x-stalldog: &stalldog
  image: ${STALLDOG_IMAGE:-stalldog:local} # With more than one node, name it in your registry.
  read_only: true
  cap_drop: [ALL]

x-urls:
  - &redis-url redis://redis:6379
  - &postgres-url postgresql://postgres:${POSTGRES_PASSWORD:-example}@postgres:5432/postgres

# A volume belongs to one node. With several managers, pin these to one by its name.
x-with-volume: &with-volume
  endpoint_mode: dnsrr
  placement:
    constraints: [node.role == manager]

services:
  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --protected-mode, "no"]
    volumes: [redis:/data]
    deploy: *with-volume

  postgres:
    image: postgres:15
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-example}
    volumes: [postgres:/var/lib/postgresql/data]
    deploy: *with-volume

  worker:
    <<: *stalldog
    command: [stalldog-worker, "stalldog_example.app:app"]
    hostname: worker-{{.Task.Slot}} # A task's replacement is then the same replica in alerts.
    environment:
      REDIS_URL: *redis-url
      DATABASE_URL: *postgres-url
      WATCHDOG_URL: http://watchdog:4003
      WATCHDOG_TOKEN: ${WATCHDOG_TOKEN:-}
      WATCHDOG_STOP_GRACE: &stop-grace 35s
    stop_grace_period: *stop-grace
    # The backstop for a frozen process, which cannot exit: about two minutes with no answer.
    # The checks are frequent because DNS lists a task only once it has passed one.
    healthcheck:
      test: [CMD, stalldog-health, /health/live]
      interval: 5s
      timeout: 5s
      retries: 15
      start_period: 45s
    deploy:
      replicas: 2
      endpoint_mode: dnsrr # Nothing is balanced over the workers, so they need no virtual address.
      restart_policy: {condition: any, delay: 1s}
      update_config: {parallelism: 1, failure_action: rollback}

  producer:
    <<: *stalldog
    command: [python, -m, stalldog_example.producer, --rate, "5"]
    environment:
      REDIS_URL: *redis-url
    deploy:
      endpoint_mode: dnsrr

  watchdog:
    <<: *stalldog
    environment:
      WATCHDOG_TARGET: worker=http://tasks.worker:4002/health # Every task, on every node.
      WATCHDOG_REDIS: *redis-url
      WATCHDOG_POSTGRES: *postgres-url
      WATCHDOG_MODE: ${WATCHDOG_MODE:-self-exit}
      WATCHDOG_LISTEN: 0.0.0.0:4003
      WATCHDOG_TOKEN: ${WATCHDOG_TOKEN:-}
      WATCHDOG_APPRISE: ${WATCHDOG_APPRISE:-}
      WATCHDOG_WEBHOOK: ${WATCHDOG_WEBHOOK:-}
      HEALTH_PORT: "4003" # Where stalldog-health finds the watchdog's own /health.
    volumes: [state:/state]
    healthcheck:
      test: [CMD, stalldog-health]
      interval: 5s
      timeout: 5s
      retries: 6
      start_period: 20s
    deploy: *with-volume

volumes:
  redis:
  postgres:
  state:
