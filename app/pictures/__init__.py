"""Videos and plots that show a track."""
