"""pyACL, ais_bench and the `atc` converter, over our compiler and runtime."""
