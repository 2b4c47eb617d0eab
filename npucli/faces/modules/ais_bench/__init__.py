"""The simulated ais_bench. See docs/acl.md in npucli."""
