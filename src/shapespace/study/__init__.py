"""A study: the stage table, its stored results, and the `Study` interface to both."""
