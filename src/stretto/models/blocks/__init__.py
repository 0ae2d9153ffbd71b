"""The parts that families share. Each loads its own weights, by their names in GGUF."""
