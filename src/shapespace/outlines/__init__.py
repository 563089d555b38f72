"""`Outlines`, the batch of shapes that every analysis takes, and its shape features."""
