"""The platforms' programs, unpacked once under .tools/field and never installed."""

import contextlib
import fcntl
import shutil
import tempfile
from pathlib import Path

from support.engine import ROOT, run

FIELD = ROOT / ".tools/field"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def from_debian(folder, suite, *packages):
    """Just these, with none of their dependencies, from the mirror that the machine uses."""
    with _once(folder, suite, *packages) as needed, tempfile.TemporaryDirectory() as scratch:
        if needed:
            apt = Path(scratch)
            (apt / "lists/partial").mkdir(parents=True)
            (apt / "list").write_text(f"deb [signed-by={_KEYRING}] {_mirror()} {suite} main\n")
            settings = {"Etc::SourceList": apt / "list", "Etc::SourceParts": "/dev/null"}
            settings |= {"State::Lists": apt / "lists", "State::Status": "/dev/null", "Cache": apt}
            options = [f"-oDir::{name}={value}" for name, value in settings.items()]
            options += ["-oAPT::Sandbox::User=root", "-qq"]
            run("apt-get", *options, "update")
            run("apt-get", *options, "download", *packages, cwd=apt)
            for package in apt.glob("*.deb"):
                run("dpkg-deb", "--extract", package, FIELD / folder)
    return FIELD / folder


def from_conda_forge(folder, *packages):
    with _once(folder, *packages) as needed:
        if needed:
            place = ("--prefix", FIELD / folder, "--channel", "conda-forge")
            run("micromamba", "create", "--quiet", "--yes", *place, *packages)
    return FIELD / folder


def _mirror():
    asked = ("--format", "$(REPO_URI)", "Label: Debian", "Created-By: Packages")
    mirrors = run("apt-get", "indextargets", *asked).stdout.split()
    assert mirrors, "apt knows no Debian mirror: this needs Debian, after `apt-get update`"
    return mirrors[0]


@contextlib.contextmanager
def _once(folder, *wanted):
    """Yields whether the folder is still to be filled. Other test processes wait meanwhile."""
    FIELD.mkdir(parents=True, exist_ok=True)
    with (FIELD / f"{folder}.done").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        needed = stamp.read() != " ".join(wanted) or not (FIELD / folder).exists()
        if needed:
            stamp.truncate(0)
            shutil.rmtree(FIELD / folder, ignore_errors=True)
        yield needed
        if needed:
            stamp.write(" ".join(wanted))
