"""HTML reports on a dataset, an audit or scores. Each is a single file that works offline.

`pages` gathers the data and renders the Jinja files in `templates/`. `charts` computes the SVG coordinates, and `lists`
queries the findings and dropped rows that a reader can search. `review` prepares the findings for a reviewer's
decisions, and `scores` has the tables and the page of `goldline score`.
"""
