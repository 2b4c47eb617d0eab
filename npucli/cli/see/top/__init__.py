"""`npu top`: the server, live on a full screen."""
