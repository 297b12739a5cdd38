"""The geometry of the charts and the flow map. `templates/drawings.html` turns it into SVG."""
