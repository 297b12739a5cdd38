from pathlib import Path

DATABASE = Path("shop.db").resolve()

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATABASE,
        "TEST": {"NAME": DATABASE.with_name("test_shop.db")},  # the bus cannot use an in-memory database
    }
}
POSTROAD_STORE = f"sqlite:///{DATABASE}"

INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DEBUG = True
SECRET_KEY = "for this example only"
