"""The schema of a track, its formats, and the stages from sightings to frames and events."""
