"""The on-disk format of a study, as docs/study-format.md specifies it."""
