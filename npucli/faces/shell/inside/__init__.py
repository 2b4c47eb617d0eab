"""What runs on the far side of the sandbox's wall.

It is imported as the package `inside`, by a bare Python that must start in a few milliseconds. So
it uses relative imports, nothing else of ours, and as little of the standard library as it can:
`_signal` and `_socket` spare it the enums of `signal` and `socket`, which would double its start.
"""

# Where bubblewrap puts the layer, and the folder with our programs at their real paths.
LAYER, PROGRAMS = "/.layer", "/.programs"
