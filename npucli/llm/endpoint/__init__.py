"""A simulated engine behind OpenAI's API, on devices that it holds."""
