import json
import os

import django

DATABASES = {"default": json.loads(os.environ["DATABASE"])}
INSTALLED_APPS = ["postroad.django", "library"]
ROOT_URLCONF = "library.views"
ALLOWED_HOSTS = ["testserver"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SECRET_KEY = "for tests"
USE_TZ = True
POSTROAD = {"NAME": "library"}

if django.VERSION >= (6,):
    TASKS = {
        "default": {"BACKEND": "postroad.django.tasks.Backend", "QUEUES": ["default", "mail"]},
        "patient": {"BACKEND": "postroad.django.tasks.Backend", "QUEUES": [], "OPTIONS": {"ATTEMPTS": 3}},
    }

globals().update(json.loads(os.environ.get("SETTINGS", "{}")))
