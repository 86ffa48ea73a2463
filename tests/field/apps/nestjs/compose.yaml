x-app: &app
  image: python:3.11-slim # For its C library alone.
  entrypoint: [/node/bin/node, /app/dist/main.js]
  volumes: ["${FIELD}/node:/node:ro", "${FIELD}/nestjs:/app:ro"]
  read_only: true
  environment: {REDIS_HOST: redis}
  depends_on: [redis]

services:
  redis:
    image: redis:7
  web:
    <<: *app
  worker: # With no restart policy, which init must give it.
    <<: *app
    command: worker

networks:
  default: {internal: true}
