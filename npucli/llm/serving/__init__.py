"""A serving engine like vLLM: its memory, its steps, its scheduler, and what a load gets."""
