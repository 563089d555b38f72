"""The local web application.

`routes` maps HTTP requests to the plain functions of the other modules, `session` holds the open
study, and ``static/`` is the page.
"""
