"""From a user's graph to the network's inputs."""
