"""What Prometheus sees: the exporter's series, and the rules over them."""
