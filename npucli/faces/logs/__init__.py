"""A node's logs in their real formats, made from the journal and the clock."""
