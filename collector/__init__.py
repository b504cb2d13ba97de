"""Put results in order, assign face ids and write tracks."""
