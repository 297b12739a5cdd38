"""A retailer's back office. Start reading at `app.py`."""
