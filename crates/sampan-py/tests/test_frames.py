"""Data frames and notebooks, with the real pandas, polars and IPython."""

import gc
import html.parser
import pickle
import re
import subprocess
import sys
from urllib.parse import unquote

import pandas
import polars
import pytest
from IPython.core.formatters import DisplayFormatter

import sampan
from conftest import python, tool

HOSTILE = "</iframe></script><img src=x onerror=alert(1)>\"'&amp ]]> é"


def own_samples(count):
    """Names on both sides of the 12 bytes that Arrow keeps in a view, and code in no module."""
    names = ["", "twelve bytes", "thirteen byte", "naïve ✓"]
    with sampan.Writer("own.data", "cpu-clock") as writer:
        for tid, name in enumerate(names, 1):
            writer.add_thread(name, pid=1, tid=tid)
        for time in range(count):
            writer.add_sample(0x1000, pid=1, tid=time % 4 + 1, time=time + 1, period=2**40)
    return sampan.open("own.data").samples()


@pytest.mark.parametrize("kind", ["recorded", "written", "empty"])
def test_both_frames_hold_exactly_the_columns(spin, kind):
    columns = spin.samples() if kind == "recorded" else own_samples(9 if kind == "written" else 0)
    expected = {name: list(column) for name, column in columns.items()}
    assert {name: column[:] for name, column in columns.items()} == expected
    in_polars, in_pandas = polars.DataFrame(columns), pandas.DataFrame(columns)
    del columns
    gc.collect()
    assert in_polars.to_dict(as_series=False) == expected
    assert in_pandas.astype(object).where(in_pandas.notna(), None).to_dict("list") == expected
    assert (in_polars["time"].dtype, in_polars["stack"].dtype) == (polars.Int64, polars.String)
    assert in_pandas["time"].dtype == "int64"


def test_columns_agree_with_the_queries(spin):
    frame = polars.DataFrame(spin.samples())
    leaf = frame.filter(function="spin_leaf")
    assert leaf["period"].sum() == spin.functions("spin_leaf")[0].self_period
    assert leaf["stack"].str.ends_with(";main;spin_leaf").all()
    assert leaf.select("module", "thread", "quality").unique().rows() == [
        ("spin", "spin", "complete")
    ]
    assert frame["time"].is_sorted() and frame.height == spin.total.samples


@pytest.mark.parametrize("library", [pandas, polars])
def test_no_python_code_runs_for_each_sample(library):
    def calls(columns):
        events = []
        sys.setprofile(lambda *event: events.append(None))
        try:
            library.DataFrame(columns)
        finally:
            sys.setprofile(None)
        return len(events)

    calls(own_samples(8))
    few, many = calls(own_samples(8)), calls(own_samples(5000))
    assert many < few + 2500


def test_rows_of_results_make_frames_too(spin):
    for library in (pandas, polars):
        assert library.DataFrame(spin.top(1))["name"].to_list() == ["spin_leaf"]
        assert library.DataFrame(spin.groups("thread"))["total_share"].to_list() == [1]


def test_counts_are_dicts_in_frames_and_pickles(watched):
    with sampan.count(watched.event, per_thread=True) as counts:
        watched.write(3)
    assert {watched.event: 3} in pandas.DataFrame(counts.threads())["counts"].to_list()
    assert pickle.loads(pickle.dumps(counts.read())) == {watched.event: 3}


def test_a_column_reads_like_a_list():
    column = own_samples(5)["time"]
    assert (len(column), column[0], column[-1], column[1:4:2]) == (5, 1, 5, [2, 4])
    assert pickle.loads(pickle.dumps(column)) == [1, 2, 3, 4, 5]
    with pytest.raises(IndexError):
        column[5]
    # Capsules that nobody takes are released by themselves.
    assert len(column.__arrow_c_array__()) == 2


def test_polars_needs_no_numpy(spin, spin_file):
    source = """
        import sys
        sys.modules["numpy"] = None
        import polars, sampan
        print(polars.DataFrame(sampan.open(sys.argv[1]).samples()).height)
    """
    assert python(source, spin_file).stdout == f"{spin.total.samples}\n"


def test_a_profile_without_samples_says_how_to_get_them(spin_file):
    with pytest.raises(ValueError, match="keep_samples"):
        sampan.open(spin_file, keep_samples=False).samples()


def tags(page):
    found = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


def shown(thing):
    return DisplayFormatter().format(thing)[0]


def test_a_notebook_gets_a_flame_graph_in_a_frame_of_its_own(folded):
    profile = folded(f"app;main;{HOSTILE} 5\n")
    for thing in (profile, sampan.compare(profile, profile)):
        bundle = shown(thing)
        assert set(bundle) == {"text/plain", "text/html", "image/svg+xml"}
        [(tag, attributes)] = tags(bundle["text/html"])
        assert (tag, attributes["sandbox"]) == ("iframe", "allow-scripts")
        inside = {tag for tag, _ in tags(attributes["srcdoc"])}
        assert "svg" in inside and "img" not in inside


def test_two_graphs_in_one_page_each_run_with_their_own_names(folded, tmp_path):
    # Only a frame's own script can see into it, so each gets one that reports to the page.
    report = html.escape(
        "<script>parent.postMessage([!!document.querySelector('#controls input'), "
        "...[...document.querySelectorAll('#frames text')].map(it => it.textContent)], '*')"
        "</script>"
    )
    page = """<meta charset="utf-8"><script>
        addEventListener("message", (event) => document.body.append(
            `SEEN ${encodeURIComponent(event.data.join("|"))} `))</script><body>"""
    for name in ("first", HOSTILE):
        graph = shown(folded(f"app;{name} 5\n"))["text/html"]
        page += graph.replace('" style="width', f'{report}" style="width')
    (tmp_path / "page.html").write_text(page)
    words = [tool("chromium"), "--headless", "--no-sandbox", "--window-size=1200,900"]
    words += ["--disable-background-networking", "--virtual-time-budget=10000"]
    words += ["--host-resolver-rules=MAP * ~NOTFOUND"]
    words += ["--disable-features=IsolateSandboxedIframes", f"--user-data-dir={tmp_path}/browser"]
    dom = subprocess.run([*words, "--dump-dom", "page.html"], capture_output=True, text=True).stdout
    seen = [unquote(it).split("|") for it in re.findall(r"SEEN (true\S*)", dom)]
    assert sorted(it[-1] for it in seen) == [HOSTILE, "first"]
