"""Decode user-edited tables: `reader.read_table` returns a `table.InputTable`."""
