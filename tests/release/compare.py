"""What today's output lacks of the release's. It may always have more."""

import re

from release.versions import series


def fields(document, path=""):
    """Each field's path and type. Every item of a list has the list's path."""
    if isinstance(document, dict):
        inner = [fields(value, f"{path}.{key}") for key, value in document.items()]
        return {(path, "object")}.union(*inner)
    if isinstance(document, list):
        return {(path, "list")}.union(*(fields(item, f"{path}[]") for item in document))
    return {(path, {int: "number", float: "number"}.get(type(document), type(document).__name__))}


def lost_fields(old, new):
    """A field that was null need only be there. Any other keeps its type."""
    kept = fields(new)
    kept |= {(path, "NoneType") for path, _ in kept}
    return sorted(f"{path} ({kind})" for path, kind in fields(old) - kept)


def changed_values(old, new, *, but=(), path=""):
    """The keys in `but` may have other values."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = {key: (old[key], new.get(key, "<missing>")) for key in old if key not in but}
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = dict(enumerate(zip(old, new, strict=True)))
    else:
        return [] if old == new else [f"{path}: {old!r} became {new!r}"]
    return [
        change
        for key, pair in pairs.items()
        for change in changed_values(*pair, but=but, path=f"{path}.{key}")
    ]


def metric_fields(metrics):
    """Prometheus text as a document whose fields are each metric's type and labels."""
    document = {name: {kind: True} for name, kind in re.findall(r"# TYPE (\w+) (\w+)", metrics)}
    for name, labels, _ in series(metrics):
        document.setdefault(name, {}).setdefault("labels", {}).update(labels)
    return document


def table(page, first_heading):
    """The names in code font in the first column of the page's table with this heading."""
    rows = page.partition(f"\n| {first_heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    names = [name for row in rows for name in re.findall("`(.+?)`", row.split("|")[1])]
    assert names
    return names


def flags_in(text):
    """Each flag in a command's help, and whether it takes a value."""
    heads = re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE)
    return {
        (flag, bool(re.search(r" [^-/]", head)))
        for head in heads
        for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", head)
    }
