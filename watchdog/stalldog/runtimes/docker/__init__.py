"""`--docker`: replicas as containers. docs/how-to/docker-socket.md lists the API calls."""
