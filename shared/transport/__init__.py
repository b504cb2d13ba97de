"""How pixels get from a producer to a worker. No other package asks where they are.

They stay in shared memory when the producer's host has a worker that keeps up, and cross Redis
otherwise: a file's run whole and exact, and a camera's frame as compressed regions.
"""
