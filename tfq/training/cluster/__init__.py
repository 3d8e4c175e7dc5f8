"""Ray: joining a cluster, sending files to it, and collecting on its workers."""
