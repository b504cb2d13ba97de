"""Start and supervise the roles: together for `track`, or one by one for the service."""
