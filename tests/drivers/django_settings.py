from urllib.parse import urlsplit

import django
from django.conf import settings

from tests.support.database import is_sqlite


def set_up(url, options=None, **other_urls):
    """Configure Django, which a process can do only once, with databases at these URLs."""
    urls = {"default": url, **other_urls}
    settings.configure(
        DATABASES={alias: database_settings(each) | (options or {}) for alias, each in urls.items()},
        USE_TZ=True,  # the default from Django 5
    )
    django.setup()


def database_settings(url):
    if is_sqlite(url):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.removeprefix("sqlite:///")}
    parts = urlsplit(url)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": parts.path[1:],
        "USER": parts.username,
        "HOST": parts.hostname,
        "PORT": parts.port,
    }
