"""Keep cameras connected, and publish their frames."""
