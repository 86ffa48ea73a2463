from cachelib.redis import RedisCache

SECRET_KEY = "a-throwaway-key-for-a-stack-that-nothing-can-reach"
SQLALCHEMY_DATABASE_URI = "sqlite:////home/superset.db?timeout=60"
RESULTS_BACKEND = RedisCache(host="redis", db=1, key_prefix="results")
WTF_CSRF_ENABLED = False
TALISMAN_ENABLED = False


class CELERY_CONFIG:
    broker_url = "redis://redis:6379/0"
    imports = ("superset.sql_lab",)
