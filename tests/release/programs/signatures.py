"""Prints the members of each object that is named, and the parameters of whatever can be called."""

import dataclasses
import inspect
import json
import pkgutil
import sys

import stalldog_worker


def describe(it):
    try:
        parameters = inspect.signature(it).parameters.values()
    except (TypeError, ValueError):
        parameters = ()
    return {
        "has_docstring": inspect.isroutine(it) and bool(it.__doc__),
        "is_async": inspect.iscoroutinefunction(it),
        "parameters": [
            {"name": p.name, "kind": p.kind.name, "default": default_of(p)}
            for p in parameters
            if p.name != "self"
        ],
    }


def default_of(parameter):
    if parameter.default is parameter.empty:
        return "required"
    return repr(parameter.default) if isinstance(parameter.default, str | int | float) else "some"


def members(it):
    """Of a class, only its own: the rest is Python's or a queue library's."""
    if isinstance(it, type):
        ours = [base for base in it.__mro__ if base.__module__.startswith("stalldog")]
        names = {name for base in ours for name in vars(base)}
        if dataclasses.is_dataclass(it):
            names |= {field.name for field in dataclasses.fields(it)}
    else:
        names = () if inspect.isroutine(it) else dir(it)
    wanted = [name for name in names if name[0] != "_" or name in ("__enter__", "__exit__")]
    return {name: getattr(it, name, None) for name in wanted}


app = stalldog_worker.App()
things = {"app.jobs": app.jobs, "app.async_jobs": app.async_jobs}
things |= {f"stalldog_worker.{it}": getattr(stalldog_worker, it) for it in stalldog_worker.__all__}
things |= {name: pkgutil.resolve_name(name) for name in sys.argv[1:]}
described = {}
for name, it in things.items():
    described[name] = describe(it)
    described |= {f"{name}:{key}": describe(member) for key, member in members(it).items()}
print(json.dumps(described))
