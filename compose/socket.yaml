# Lets the watchdog restart containers:  docker compose -f compose.yaml -f socket.yaml up -d
# Whoever can use the socket is root on the host. RFC.md weighs that.
services:
  watchdog:
    user: "0:10001" # The socket's owner, still with no capabilities.
    environment:
      WATCHDOG_DOCKER: "true"
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
