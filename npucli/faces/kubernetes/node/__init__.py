"""What one node does under Kubernetes, and what it shows there. Nothing here does any I/O."""
