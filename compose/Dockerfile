# One image for the watchdog, the example worker and its producer. Build it from the clone's root.
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_FIND_LINKS=/wheels
COPY compose/wheels /wheels
COPY requirements.lock /source/
RUN if ls /wheels/*.whl >/dev/null 2>&1; then pip config set global.no-index true; fi \
    && python -m venv --without-pip /opt/stalldog \
    && pip --python /opt/stalldog/bin/python install --requirement /source/requirements.lock
# What nothing here runs: build tools that bullmq's wheel packs by mistake, translations, sources of
# compiled modules, and the bytecode of syntax highlighters. The other bytecode stays, because a
# read-only container would compile it anew at every start.
RUN cd /opt/stalldog/lib/python*/site-packages \
    && rm -rf node_modules apprise/i18n pygments/lexers/__pycache__ \
    && find . \( -name '*.pyi' -o -name '*.pyx' -o -name '*.pxd' -o -name '*.[ch]' \) -exec rm {} +
COPY . /source
RUN pip --python /opt/stalldog/bin/python install --no-deps /source

FROM ${PYTHON_IMAGE} AS installed
COPY --from=build /opt/stalldog /opt/stalldog
# The state is the group's to write, so that one volume serves with and without the socket overlay.
RUN echo 'stalldog:x:10001:10001::/state:/bin/false' >>/etc/passwd \
    && echo 'stalldog:x:10001:' >>/etc/group \
    && mkdir /state && touch /state/state.db \
    && chown -R 10001:10001 /state && chmod -R g+w /state
ENV PATH=/opt/stalldog/bin:$PATH PYTHONUNBUFFERED=1 WATCHDOG_STATE=/state
# The base image has no bytecode for the standard library. This leaves it for the modules that we
# use, which would otherwise be compiled at each start: that is, in the middle of each heal.
RUN python -c 'import encodings.idna, httpx, psycopg, stalldog.cli, stalldog.web.metrics, \
stalldog.process, stalldog.runtimes.docker.runtime, stalldog_worker.cli, stalldog_worker.jobs.runner, \
stalldog_agent.helper.main, stalldog_agent.monitor.database, stalldog_agent.orders.by_url'
# Docker copies this into an empty volume that is mounted there, even if the watchdog never starts.
RUN stalldog agent /stalldog && chown -R 10001:10001 /stalldog && chmod -R g+w /stalldog

# The drop-in for autoheal: --target autoheal. It is given a socket that only root may open, and no
# volume, perhaps with a read-only file system or another user.
FROM installed AS autoheal
RUN printf '#!/bin/sh\nexec python -m stalldog.autoheal "$@"\n' >/opt/stalldog/bin/autoheal \
    && chmod +x /opt/stalldog/bin/autoheal && rm /state/state.db && chmod 777 /state
VOLUME /state
# Services may wait for autoheal to be healthy. This asks the watchdog whether its loop turns.
HEALTHCHECK --interval=5s --start-period=30s \
    CMD listen=${WATCHDOG_LISTEN:-4003}; WATCHDOG_HEALTH_PORT=${listen##*:} stalldog-health
CMD ["autoheal"]

FROM installed
USER 10001:10001
CMD ["watchdog", "run"]
