"""Change of shape and migration along tracks."""
