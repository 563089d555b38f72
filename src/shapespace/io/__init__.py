"""Decoders and encoders for the supported file formats."""
