"""The supervisor: observe, decide, act."""

import logging

log = logging.getLogger("stalldog")
