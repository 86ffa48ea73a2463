"""The release's documented names can still be imported, and called in the same ways."""

import json
import re

from release.versions import PROGRAMS

ADAPTERS = "stalldog_worker.adapters"
UNDOCUMENTED_PARAMETERS = {"stalldog_worker.Monitor": "settings", "stalldog_worker.Meter": "clock"}


def broken_calls(old, new):
    """The ways of calling the old signature that the new one refuses, or takes differently."""
    by_name = {it["name"]: it for it in new}
    kinds = {it["kind"] for it in new}
    for place, parameter in enumerate(old):
        name, kind = parameter["name"], parameter["kind"]
        now = by_name.get(name)
        if kind.startswith("VAR_"):
            continue  # What these take is in released_app.py.
        if now is None:
            if kind != "KEYWORD_ONLY" or "VAR_KEYWORD" not in kinds:
                yield f"{name} is gone"
        elif kind != "KEYWORD_ONLY" and (now["kind"], new.index(now)) != (kind, place):
            yield f"{name} has moved"
        elif parameter["default"] not in ("required", now["default"]):
            yield f"{name} has another default"
    for name in by_name.keys() - {it["name"] for it in old}:
        if by_name[name]["default"] == "required" and not by_name[name]["kind"].startswith("VAR_"):
            yield f"{name} is now required"


def test_each_documented_name_takes_the_same_calls(stack, release, today):
    docs = "".join(page.read_text() for page in release.root.glob("docs/*.md"))
    code = " ".join(re.findall(r"```.*?```|`.*?`", docs, re.DOTALL))
    names = {".".join(it) for it in re.findall(rf"from ({ADAPTERS}\.\w+) import (\w+)", docs)}
    names |= {*re.findall(rf"{ADAPTERS}\.rq\.\w+", docs), f"{ADAPTERS}.loop.Loop"}
    assert len(names) == 7
    old, new = (
        json.loads(it.run(stack, "python", PROGRAMS / "signatures.py", *names, REDIS_URL=url))
        for url in [stack.redis_server.url]
        for it in (release, today)
    )

    def is_promised(name):
        owner, _, member = name.partition(":")
        if owner in UNDOCUMENTED_PARAMETERS and old[name]["has_docstring"]:
            return True
        return not member or member[0] == "_" or re.search(rf"[.`]{member}\b(?![ _])", code)

    def parameters(name, described):
        hidden = UNDOCUMENTED_PARAMETERS.get(name)
        return [it for it in described[name]["parameters"] if it["name"] != hidden]

    promised = sorted(filter(is_promised, old))
    assert {"stalldog_worker.Meter:job_taken", "app.async_jobs:set_route"} < set(promised)
    assert [name for name in promised if name not in new] == []
    assert [name for name in promised if old[name]["is_async"] != new[name]["is_async"]] == []
    broken = [
        f"{name}: {problem}"
        for name in promised
        if not name.endswith("__exit__")
        for problem in broken_calls(parameters(name, old), parameters(name, new))
    ]
    assert broken == []


def test_the_javascript_types_declare_the_same_names(release, today):
    def declared(version):
        package = version.root / "worker/js"
        types = json.loads((package / "package.json").read_text())["exports"]["."]["types"]
        text = re.sub(r"/\*.*?\*/", "", (package / types).read_text(), flags=re.DOTALL)
        return {
            f"{export.split()[1].partition('(')[0]}.{member}"
            for export in text.split("export ")[1:]
            for member in ["", *re.findall(r"^ +(?:readonly )?(\w+)", export, re.MULTILINE)]
        }

    assert "LoopOptions.every" in declared(release)
    assert declared(release) - declared(today) == set()
