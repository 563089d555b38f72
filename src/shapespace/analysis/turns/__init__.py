"""Hidden states of tracked cells, and whether changes of state predict turns."""
