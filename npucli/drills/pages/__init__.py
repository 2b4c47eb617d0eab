"""What the pages of a drill and of chaos share: a style, axes and scales."""
