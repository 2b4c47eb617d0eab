"""The real control plane: its programs, their credentials and their command lines."""
