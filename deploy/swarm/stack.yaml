# The example stack on Swarm:  docker stack deploy --compose-file stack.yaml stalldog
# Swarm replaces a stalled task by its health check. The watchdog only alerts, and needs no socket.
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
    environment:
      REDIS_URL: *redis-url
      DATABASE_URL: *postgres-url
      WATCHDOG_STOP_GRACE: &stop-grace 35s
    stop_grace_period: *stop-grace
    # /health follows the process's own state alone, so no outage makes Swarm replace a task.
    # Three checks 5 s apart leave the watchdog the time to alert first.
    healthcheck:
      test: [CMD, stalldog-health]
      interval: 5s
      timeout: 5s
      retries: 3
      start_period: 45s
    deploy:
      replicas: 2
      endpoint_mode: dnsrr # Nothing is balanced over the workers, so they need no virtual address.
      restart_policy: {condition: any, delay: 1s}
      update_config: {parallelism: 1, order: start-first, failure_action: rollback}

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
      WATCHDOG_MODE: alert-only
      WATCHDOG_WEBHOOK: ${WATCHDOG_WEBHOOK:-}
      HEALTH_PORT: "4003" # Where stalldog-health finds the watchdog's own /health.
    volumes: [state:/state]
    healthcheck:
      test: [CMD, stalldog-health]
      interval: 10s
      timeout: 5s
      start_period: 20s
    deploy: *with-volume

volumes:
  redis:
  postgres:
  state:
