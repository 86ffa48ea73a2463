x-n8n: &n8n
  image: python:3.11-slim # For its C library alone.
  init: true
  restart: unless-stopped
  entrypoint: [/node/bin/node, /n8n/node_modules/n8n/bin/n8n]
  volumes: ["${FIELD}/node:/node:ro", "${FIELD}/n8n:/n8n:ro"]
  environment:
    PATH: /node/bin:/usr/local/bin:/usr/bin
    EXECUTIONS_MODE: queue
    QUEUE_BULL_REDIS_HOST: redis
    # By default n8n ends itself after 10 s with no Redis, which would hide a wrong heal.
    QUEUE_BULL_REDIS_TIMEOUT_THRESHOLD: "600000"
    DB_TYPE: postgresdb
    DB_POSTGRESDB_HOST: postgres
    DB_POSTGRESDB_DATABASE: postgres
    DB_POSTGRESDB_PASSWORD: throwaway
    N8N_ENCRYPTION_KEY: throwaway
    N8N_SECURE_COOKIE: "false"
    N8N_DIAGNOSTICS_ENABLED: "false"
    N8N_VERSION_NOTIFICATIONS_ENABLED: "false"
    N8N_VERSION_NOTIFICATIONS_WHATS_NEW_ENABLED: "false"
    N8N_TEMPLATES_ENABLED: "false"
    N8N_DYNAMIC_BANNERS_ENABLED: "false"
    N8N_LICENSE_AUTO_RENEW_ENABLED: "false"
    N8N_COMMUNITY_PACKAGES_ENABLED: "false"
    N8N_VERIFIED_PACKAGES_ENABLED: "false"
    N8N_DISABLED_MODULES: mcp-registry,community-packages

services:
  redis:
    image: redis:7
  postgres:
    image: postgres:15
    environment: {POSTGRES_PASSWORD: throwaway}
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1], interval: 5s, retries: 30}
  web:
    <<: *n8n
    command: start
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:5678/healthz/readiness"]
      interval: 5s
      retries: 100
  worker:
    <<: *n8n
    command: worker --concurrency=2
    depends_on:
      web: {condition: service_healthy} # It makes the tables.

networks:
  default: {internal: true}
