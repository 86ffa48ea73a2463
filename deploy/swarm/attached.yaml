# A stock image on Swarm, with the agent attached. See docs/how-to/many-hosts.md.
#   WORKER_IMAGE=your-app docker stack deploy --compose-file attached.yaml stalldog
version: "3.8"

x-stalldog: &stalldog
  image: ${STALLDOG_IMAGE:-stalldog:local} # With more than one node, name it in your registry.
  read_only: true
  cap_drop: [ALL]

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

  worker:
    image: ${WORKER_IMAGE:?name the image of your app} # With its own command and variables.
    hostname: worker-{{.Task.Slot}} # A task's replacement is then the same replica in alerts.
    environment:
      # If the image sets PYTHONPATH, add its value after a colon.
      # For Node, set NODE_OPTIONS to: --require /stalldog/node/attach.cjs
      PYTHONPATH: /stalldog/python
      WATCHDOG_URL: http://watchdog:4003
      WATCHDOG_TOKEN: ${WATCHDOG_TOKEN:-}
      WATCHDOG_STOP_GRACE: &stop-grace 35s
    stop_grace_period: *stop-grace
    volumes:
      - {type: volume, source: agent, target: /stalldog, read_only: true, volume: {nocopy: true}}
    # The backstop for a frozen process, which cannot exit: about two minutes with no answer.
    healthcheck:
      # For Node: [CMD, node, -e, "require('http').get('http://127.0.0.1:4002/health/live', () => process.exit())"]
      test: [CMD, python, -I, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4002, 3); c.request('GET', '/health/live'); c.getresponse()"]
      interval: 5s
      timeout: 5s
      retries: 15
      start_period: 45s # Lengthen it if the app starts its worker only after a migration.
    deploy:
      replicas: 2
      endpoint_mode: dnsrr
      restart_policy: {condition: any, delay: 1s}

  # It writes the agent's files once on each node, and again for each new image.
  agent:
    <<: *stalldog
    command: [watchdog, agent, /stalldog]
    volumes: [agent:/stalldog]
    deploy:
      mode: global
      endpoint_mode: dnsrr
      restart_policy: {condition: on-failure}

  watchdog:
    <<: *stalldog
    environment:
      WATCHDOG_TARGET: worker=http://tasks.worker:4002/health # Every task, on every node.
      WATCHDOG_REDIS: redis://redis:6379 # Your broker. Add WATCHDOG_POSTGRES if the jobs need one.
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
  agent:
  redis:
  state:
