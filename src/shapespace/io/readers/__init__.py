"""Decoders of the input formats, one module per format.

Each module has ``match_files``, which selects the files of its format from an input, and functions
that return their contents as typed records. `registry` identifies the format of an input, and
`shapespace.ingest` converts the records to tracked detections.
"""
