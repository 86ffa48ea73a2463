# Makes the worker a stock image, with the agent attached. See docs/how-to/many-hosts.md.
#   WORKER_IMAGE=your-app docker stack deploy --compose-file stack.yaml --compose-file attached.yaml stalldog
version: "3.8"

services:
  # A volume belongs to one node, so this runs once on each, and again for each new image.
  agent:
    image: ${STALLDOG_IMAGE:-stalldog:local}
    command: [watchdog, agent, /stalldog]
    read_only: true
    cap_drop: [ALL]
    volumes: [agent:/stalldog]
    deploy:
      mode: global
      endpoint_mode: dnsrr
      restart_policy: {condition: on-failure}

  worker:
    image: ${WORKER_IMAGE:?name the image of your app}
    command: [celery, --app, tasks, worker] # Your app's own.
    read_only: false
    environment:
      # If the image sets PYTHONPATH, add its value after a colon.
      # For Node, set NODE_OPTIONS to: --require /stalldog/node/attach.cjs
      PYTHONPATH: /stalldog/python
    volumes:
      - {type: volume, source: agent, target: /stalldog, read_only: true, volume: {nocopy: true}}
    healthcheck:
      # For Node: [CMD, node, -e, "require('http').get('http://127.0.0.1:4002/health/live', () => process.exit())"]
      test: [CMD, python, -I, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4002, 3); c.request('GET', '/health/live'); c.getresponse()"]

volumes:
  agent:
