"""The `ssl_` options of a Redis URL, against a server that demands a client certificate."""

import re
import subprocess
from urllib.parse import urlencode

import pytest

from support.javascript import loop_replica, problems, replica
from support.net import certificate, reserve_port
from support.waiting import eventually


@pytest.fixture
def tls(stack):
    """Makes a URL from the options that work, with some changed."""
    server, server_key = certificate(stack.folder / "server")
    client, client_key = certificate(stack.folder / "client")
    port = reserve_port()
    settings = {"cert-file": server, "key-file": server_key, "ca-cert-file": client}
    for name, value in {**settings, "auth-clients": "yes", "port": port}.items():
        stack.redis.config_set(f"tls-{name}", str(value))

    def url(host="127.0.0.1", **changes):
        options = {"ca_certs": server, "certfile": client, "keyfile": client_key, **changes}
        query = urlencode({f"ssl_{name}": value for name, value in options.items() if value})
        return f"rediss://{host}:{port}?{query}"

    return url


def outcome(stack, runtime, url):
    """The word `ok`, or the problem. A Redis that it calls down is neither."""
    worker = loop_replica(stack, runtime, REDIS_URL=url, wait=False)

    def known():
        health = worker.health
        if health and (redis := health["shared"]["dependencies"].get("redis")):
            assert redis["ok"], redis["error"]
            return "ok"
        return health and problems(worker).get("the probe of redis")

    found = eventually(known)
    worker.kill()
    return found


@pytest.mark.parametrize("runtime", ["node", "bun"])
def test_each_option_is_honoured_and_a_refusal_is_no_outage(stack, tls, runtime):
    server, client = stack.folder / "server", stack.folder / "client"
    lock = ["openssl", "pkey", "-in", "key.pem", "-aes128", "-passout", "pass:open sesame"]
    locked = subprocess.run(lock, cwd=client, check=True, capture_output=True).stdout
    both = client / "both.pem"
    both.write_bytes((client / "certificate.pem").read_bytes() + locked)
    (server / "key.pem").unlink()  # Redis has read it, and `rehash` takes only certificates.
    subprocess.run(["openssl", "rehash", server], check=True, capture_output=True)
    authority = (server / "certificate.pem").read_text()

    for url, words in [
        (tls(), "^ok$"),
        (tls(certfile=both, keyfile=None, password="open sesame", min_version=772), "^ok$"),
        (tls(ca_certs=None, ca_path=server), "^ok$"),
        (tls("localhost", ca_certs=None, ca_data=authority, check_hostname="False"), "^ok$"),
        (tls(ca_certs=None, cert_reqs="none"), "^ok$"),
        (tls(certfile=None, keyfile=None), "(?i)certificate.required"),
        (tls(ca_certs=None), "self.signed"),
        (tls("localhost"), "does not match"),
        (tls(certfile=both, keyfile=None, password="wrong"), "ssl_ options .* cannot be used"),
    ]:
        assert re.search(words, outcome(stack, runtime, url)), url


def test_until_its_key_can_be_read_a_worker_gives_no_fetch_signal(stack, tls):
    key = stack.folder / "late.pem"
    worker = replica(stack, REDIS_URL=tls(keyfile=key), FIRST_QUEUE_URL=stack.redis_server.url)
    assert problems(worker) == {"the probe of redis": f"ssl_keyfile: cannot read the file {key}"}
    assert worker.consumer()["fetch_every_s"] is None
    cause = worker.consumer()["no_signal"].removesuffix("; the signal needs that to be corrected")
    eventually(lambda: cause in worker.log)

    (stack.folder / "client/key.pem").rename(key)
    eventually(lambda: not problems(worker))
    assert worker.consumer()["fetch_every_s"] == 1
    assert worker.consumer()["no_signal"] is None
