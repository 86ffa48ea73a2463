x-superset: &superset
  image: python:3.11-slim
  restart: unless-stopped
  depends_on: [redis, postgres]
  environment:
    PYTHONPATH: /conf # Superset finds superset_config.py by this.
    SUPERSET_HOME: /home
    C_FORCE_ROOT: "1"
    SCARF_ANALYTICS: "false"
  volumes:
    - ${FIELD}/superset:${SITE_PACKAGES}
    - ./superset_config.py:/conf/superset_config.py:ro
    - ./home:/home
    - /usr/share/zoneinfo:/usr/share/zoneinfo:ro

services:
  redis:
    image: redis:7
  postgres:
    image: postgres:15
    environment: {POSTGRES_PASSWORD: throwaway}
  web:
    <<: *superset
    command: [python, -m, gunicorn, --bind, ":8088", --timeout, "300", "superset.app:create_app()"]
  worker:
    <<: *superset
    command: [python, -m, celery, "--app=superset.tasks.celery_app:app", worker, -O, fair, -c, "2"]

networks:
  default: {internal: true}
