# The example stack. No container here can reach the Docker socket; socket.yaml adds that.
name: stalldog

x-stalldog: &stalldog
  image: ${STALLDOG_IMAGE:-stalldog:local}
  pull_policy: never
  restart: always
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-urls:
  - &redis-url redis://redis:6379
  - &postgres-url postgresql://postgres:${POSTGRES_PASSWORD:-example}@postgres:5432/postgres

services:
  redis:
    image: redis:7
    restart: always
    command: [redis-server, --appendonly, "yes", --protected-mode, "no"]
    volumes: [redis:/data]

  postgres:
    image: postgres:15
    restart: always
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-example}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --quiet, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  worker:
    <<: *stalldog
    command: [stalldog-worker, "stalldog_example.app:app"]
    deploy:
      replicas: 2
    environment:
      REDIS_URL: *redis-url
      DATABASE_URL: *postgres-url
      WATCHDOG_URL: http://watchdog:4003
      WATCHDOG_STOP_GRACE: &stop-grace 35s
    stop_grace_period: *stop-grace
    labels:
      watchdog.enable: "true"
    healthcheck:
      test: [CMD, stalldog-health]
      interval: 10s
      timeout: 5s
      start_period: 20s
    depends_on: &servers
      redis: {condition: service_started}
      postgres: {condition: service_healthy}

  producer:
    <<: *stalldog
    command: [python, -m, stalldog_example.producer, --rate, "5"]
    environment:
      REDIS_URL: *redis-url
    depends_on: [redis]

  watchdog:
    <<: *stalldog
    build:
      context: ..
      dockerfile: compose/Dockerfile
    environment:
      WATCHDOG_TARGET: worker=http://worker:4002/health
      WATCHDOG_REDIS: *redis-url
      WATCHDOG_POSTGRES: *postgres-url
      WATCHDOG_MODE: ${WATCHDOG_MODE:-}
      WATCHDOG_WEBHOOK: ${WATCHDOG_WEBHOOK:-}
      WATCHDOG_APPRISE: ${WATCHDOG_APPRISE:-}
      WATCHDOG_LISTEN: 0.0.0.0:4003
      WATCHDOG_PAGE_URL: ${WATCHDOG_PAGE_URL:-}
      WATCHDOG_EXEC_PREFIX: docker compose -p ${COMPOSE_PROJECT_NAME} exec watchdog
      HEALTH_PORT: "4003" # Where stalldog-health finds the watchdog's own /health.
    ports: ["127.0.0.1:${PAGE_PORT-4003}:4003"]
    volumes: [state:/state]
    healthcheck:
      test: [CMD, stalldog-health]
      interval: 30s
      timeout: 5s
      start_period: 20s
    depends_on: *servers # Only so that the first `up` does not begin with an outage alert.

volumes:
  redis:
  postgres:
  state:
