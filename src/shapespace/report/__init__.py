"""The self-contained HTML report, and all text that describes the results of the analyses."""
