"""Drill 26: a state folder that is full or read-only."""

from support.waiting import throughout


def test_drill_26_it_goes_on_alerting_and_does_nothing_that_it_cannot_record(site):
    patient = site.checked("app")
    full = site.watchdog("restart", tmpfs={"/state": "size=1m"})
    read_only = site.watchdog("restart", name="read-only", read_only=True)
    for watchdog in (full, read_only):
        watchdog.logs(f"{patient.name} is well")
    full.handle.exec_run(["dd", "if=/dev/zero", "of=/state/filler"])
    full.logs("FIRING state_unwritable")
    exit_code, found = full.handle.exec_run(["watchdog", "doctor"])
    assert exit_code == 1
    assert b"cannot be written (No space left on device)" in found
    started_at = patient.started_at
    patient.sicken()

    for watchdog in (full, read_only):
        watchdog.logs("FIRING replica_stalled")
        assert "It is left alone: no heal can be recorded" in watchdog.log
    throughout(2, lambda: patient.started_at == started_at, every_s=0.5)
    full.exec("rm", "/state/filler")
    full.logs("RESOLVED replica_stalled")
    assert "RESOLVED state_unwritable" in full.log
    assert "heal of" not in read_only.log
