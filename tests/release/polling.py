"""A slow pace of waiting, since most looks here are requests that a process must serve."""

import functools

from support import waiting

eventually = functools.partial(waiting.eventually, every_s=0.25)
