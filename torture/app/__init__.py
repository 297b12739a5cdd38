"""The application under test: a shop that sends, and a bank that handles and answers.

With a broker each has a database of its own, so every message between them crosses the broker.
"""
