"""`npu llm` and its subcommands."""
