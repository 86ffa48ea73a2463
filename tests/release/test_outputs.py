"""Today's watchdog says all that the release's says, in the same story."""

from release import story
from release.compare import lost_fields, table


def test_each_json_field_and_metric_is_still_there(stack, release, today, released_story):
    old, _ = released_story
    documented = table(release.page("monitoring.md"), "Metric")
    assert [it for it in documented if not old["/metrics"][f"stalldog_{it}"]] == []
    by_chance = set(table(release.page("alerts.md"), "Kind")) - set(story.KINDS)

    def by_kind(document):
        """Without the alerts that a busy machine may add, and with each kind's fields apart."""
        if isinstance(document, dict):
            return {key: by_kind(it) for key, it in document.items() if key not in by_chance}
        if not isinstance(document, list):
            return document
        kinds = [it.get("kind") if isinstance(it, dict) else None for it in document]
        return [
            {f"<{kind}>": by_kind(it)} if kind else by_kind(it)
            for kind, it in zip(kinds, document, strict=True)
            if kind not in by_chance
        ]

    new = story.play(today, stack)

    assert lost_fields(by_kind(old), by_kind(new)) == []
