"""The benchmarks' own arithmetic and files. No test here measures anything."""

import sys
from xml.etree import ElementTree

import pytest

from bench import __main__ as command
from bench.chart import chart
from bench.common import p99
from bench.figures import Ahead, AtMost, Row, Section
from bench.page import BEGIN, END
from support.engine import ROOT, run


def row(ours, peer=(100,), **rest):
    return Row(what="Time <to> heal", unit="s", ours=ours, peers={"peer": list(peer)}, **rest)


def section(*rows):
    return Section(rows=list(rows), date="2026-01-01", machine="a machine", load=0.1)


@pytest.mark.parametrize(
    ("found", "target", "met"),
    [
        (row([19, 20, 30]), AtMost(20), True),
        (row([19, 20.1, 21]), AtMost(20), False),
        (row([0, 0, 1]), AtMost(0, every_run=True), False),
        (row([12.5]), Ahead(("peer",), 8), True),
        (row([12.6]), Ahead(("peer",), 8), False),
        (row([100]), Ahead(("peer",)), False),
        (row([200], more_is_better=True), Ahead(("peer",), 2), True),
        (row([199], more_is_better=True), Ahead(("peer",), 2), False),
        (row([10], watched=100), Ahead(("peer",), 8), True),
        (row([10], watched=10), AtMost(20), False),
    ],
)
def test_a_target_is_met_or_missed(found, target, met):
    assert found.meets(target) is met


def test_a_figure_is_a_median_with_its_range():
    assert row([1]).figure([3, 1200, 2]) == "3.0 s (2.0 to 1,200.0)"
    assert row([1], watched=330).figure([330, 290, 330]) == "over 330 s (290.0 to over 330)"
    assert (p99(range(1, 201)), p99([3, 9, 1])) == (198, 9)


def test_bars_are_to_scale():
    picture = ElementTree.fromstring(chart([row([20, 25, 90])]))
    widths = {it.get("class"): it.get("width") for it in picture.findall("{*}rect")}
    assert float(widths["peer"]) == 4 * float(widths["ours"])


def test_a_section_run_alone_keeps_the_others_and_the_prose(tmp_path):
    page = tmp_path / "benchmarks.md"
    page.write_text(f"Above\n{BEGIN}\nold\n{END}\nBelow\n")
    command.save(tmp_path, {"idle": section(row([7], targets=(AtMost(8),)))})
    command.save(tmp_path, {"drills": section(row([5]))})
    command.save(tmp_path, {"drills": section(row([9], targets=(AtMost(8),)))})

    lines = page.read_text().splitlines()
    assert lines[0] == "Above"
    assert lines[-1] == "Below"
    assert "old" not in lines
    assert [it for it in lines if "heal" in it] == [
        "| Time <to> heal | 1 | 9.0 s | peer: 100.0 s | 8 s: **missed** |",
        "| Time <to> heal | 1 | 7.0 s | peer: 100.0 s | 8 s: met |",
    ]


def test_a_section_that_fails_does_not_cost_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "SECTIONS", {"a": lambda _: 1 / 0, "b": lambda _: [row([1])]})
    monkeypatch.setattr(sys, "argv", ["bench", "--output", str(tmp_path)])
    with pytest.raises(SystemExit, match=r"did not finish.*: a$"):
        command.main()
    assert list(command.load(tmp_path).sections) == ["b"]


@pytest.mark.parametrize(
    ("arguments", "files", "said"),
    [
        (["idel"], {}, "no section 'idel'; choose from drills"),
        (["--runs", "0"], {}, "write 1 or more"),
        ([], {"benchmarks.md": "No marks."}, "the page needs the line"),
        ([], {"benchmarks.json": "{"}, "truncated"),
        ([], {"benchmarks.json": '{"version": 2}'}, "version 2"),
    ],
)
def test_bad_input_is_refused_at_once(tmp_path, monkeypatch, capsys, arguments, files, said):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "argv", ["bench", "--output", str(tmp_path), *arguments])
    with pytest.raises(SystemExit) as left:
        command.parse()

    (line,) = capsys.readouterr().err.splitlines()
    assert left.value.code == 2
    assert said in line
    assert {it.name: it.read_text() for it in tmp_path.iterdir()} == files


def test_the_page_in_docs_shows_the_stored_results():
    docs = ROOT / "docs"
    results = command.load(docs)
    assert not any(it.smoke for it in results.sections.values())
    page = (docs / "benchmarks.md").read_text()
    shown = page.partition(BEGIN)[2].partition(END)[0]
    assert command.table(results) in shown if results.sections else "|" not in shown


def test_the_benchmarks_load_without_the_test_tools():
    """scripts/bench does not install them."""
    without = "import sys; sys.modules.update(pytest=None, hypothesis=None, playwright=None)"
    load = "import bench.__main__, bench.rescue, bench.simulate, bench.soak"
    run(sys.executable, "-c", f"{without}; {load}", cwd=ROOT)
