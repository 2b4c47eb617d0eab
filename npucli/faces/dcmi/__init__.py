"""libdcmi.so: a thin C library, and the process that answers its calls from the server."""
