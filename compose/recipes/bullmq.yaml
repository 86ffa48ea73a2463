# Adds the watchdog to a stack that has its own Redis and BullMQ workers. Change the name `worker`,
# in both places, to your service's:  docker compose -f compose.yaml -f bullmq.yaml up -d
services:
  worker:
    environment:
      WATCHDOG_HEALTH_PORT: "4012" # The app's own server keeps 4002.
      WATCHDOG_STOP_GRACE: 150s # The service's stop_grace_period.

  watchdog:
    image: ${STALLDOG_IMAGE:-stalldog:local}
    pull_policy: never
    restart: always
    environment:
      WATCHDOG_TARGET: worker=http://worker:4012/health
      WATCHDOG_REDIS: ${REDIS_URL:?}
      WATCHDOG_POSTGRES: ${DATABASE_URL:?} # Prisma's parameters may stay.
      WATCHDOG_WEBHOOK: ${WATCHDOG_WEBHOOK:-}
    volumes: [stalldog:/state]

volumes:
  stalldog:
