"""Find faces and eyes, and serve the frame streams."""
