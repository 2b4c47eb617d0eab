"""A node as its operator meets it: a sandbox, with the files, logs and programs of a real one."""
