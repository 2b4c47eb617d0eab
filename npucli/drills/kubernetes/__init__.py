"""Drills and chaos under Kubernetes: the jobs are pods, and the script is an operator there."""
