"""Language models: their memory, serving them under load, training them, and an endpoint."""
