"""Errors, progress events, parallel execution, kernel compilation and atomic file writes."""
