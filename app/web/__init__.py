"""The dashboard, and the endpoints for monitoring."""
