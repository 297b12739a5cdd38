"""Which bodies are JSON."""

JSON = "application/json"


def is_json(content_type: str | None) -> bool:
    """Whether a content type denotes JSON. A missing content type does not."""
    media_type = (content_type or "").partition(";")[0].strip().lower()
    return media_type.endswith(("/json", "+json"))
