"""`--docker`: replicas as containers. docs/docker.md lists the API calls."""
