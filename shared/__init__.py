"""What producers, workers and the collector agree on."""
