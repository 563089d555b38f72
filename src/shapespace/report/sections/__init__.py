"""The sections of the report.

Each builder takes a `ReportContent`, and returns a `Section` or None if it does not apply. The
study's stage table lists the builders in page order; see `report.page.build_section`.
"""
