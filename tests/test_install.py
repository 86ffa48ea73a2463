"""As a new user gets it: from the git URL, beside PyPI's `watchdog`, and then the demo."""

import shutil
import sys

from support.engine import ROOT, run


def test_it_installs_from_git_beside_pypis_watchdog_and_the_demo_passes(tmp_path):
    repository, environment = tmp_path / "repository", tmp_path / "environment"
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).exists(), listed.stdout.splitlines()):
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, repository / name)
    run("git", "init", "--quiet", cwd=repository)
    run("git", "add", ".", cwd=repository)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run("git", *identity, "commit", "--quiet", "--no-gpg-sign", "-m", "All", cwd=repository)

    run(sys.executable, "-m", "venv", "--without-pip", environment)
    python = environment / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run(*pip, "-c", ROOT / "requirements.lock", "watchdog", f"git+file://{repository}")

    (tmp_path / "worker.py").write_text("MINE = True")
    both = "import stalldog, stalldog_worker, watchdog.observers, worker; assert worker.MINE"
    run(python, "-c", both, cwd=tmp_path)
    for command in ("watchdog", "stalldog", "stalldog-worker"):
        assert run(environment / "bin" / command, "--version").stdout.startswith("stalldog ")
    told = run(environment / "bin/watchdog", "demo", cwd=tmp_path).stdout
    assert "RESOLVED replica_stalled" in told
    assert "All as it should be" in told
