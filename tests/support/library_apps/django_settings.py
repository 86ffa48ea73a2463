from shared import QUEUE, SENTINELS, URL

SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_rq"]
RQ_QUEUES = {QUEUE: {"URL": URL}}
if SENTINELS:
    RQ_QUEUES[QUEUE] = {
        "SENTINELS": SENTINELS,
        "SENTINEL_KWARGS": {"password": "sentinel"},
        "MASTER_NAME": "main",
        "PASSWORD": "secret",
        "DB": 1,
    }
