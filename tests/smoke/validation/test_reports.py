from html.parser import HTMLParser
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.smoke.logs.samples import CUDA, TSAVORITE
from tsipkg.smoke.logs import Buffer, read_run
from tsipkg.smoke.outcome import printable
from tsipkg.smoke.validation import reports, results
from tsipkg.smoke.validation.charts import charts
from tsipkg.smoke.validation.results import Result, Validation, Verdict

MARKUP = '</code><script>a()</script> | `x` \\| ![i](//a) @user **b**\n# ]]> &amp; \x1b[31m\0"'


def result(status="passed", text=" Tim", **changes):
    verdict = Verdict(status=status, failures=(f"wrote {text}",) if status == "failed" else ())
    fields = {"model": "m", "prompt": "p", "repeats": 1, "device": "none", "bundle": "new"}
    fields |= {"place": "here", "is_baseline": False, "seconds": 1.5, "reused": False}
    fields |= {"log": "logs/1.log.gz", "run": read_run(TSAVORITE, CUDA)}
    return Result(verdict=verdict, text=text, **fields | changes)


def validation(*found):
    tested = results.Tested(name="new", source="a.tz", sha256="0" * 64, program="x", place="here")
    return Validation(finished="2026-01-01T00:00:00Z", tested=(tested,), results=found)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


def rendered(found):
    return Page(MarkdownIt("commonmark").enable("table").render(reports.markdown(found)))


def test_the_pull_requests_table_has_only_the_columns_that_tell_runs_apart():
    text = reports.markdown(validation(result(), result("failed", model="n")))
    assert "| Model | Result | Duration | Generated text |\n|---|---|---|---|\n" in text
    assert "| m | passed | 1.5 s | ` Tim` |" in text
    assert "Device" in reports.table(validation(result(), result(device="tSavorite")))[0]


@example(MARKUP)
@given(st.text(st.sampled_from([*"`|\\<>&*\n\0\ufffe a"]), min_size=1, max_size=12))
def test_model_output_stays_text(text):
    run = read_run(TSAVORITE)
    run = msgspec.structs.replace(run, warnings={text: 1}, buffers=[Buffer(text, text, 1)])
    plain = validation(result("failed"))
    found = validation(result("failed", text, prompt=text, run=run))
    for read in (rendered, lambda each: Page(reports.page(each))):
        page, usual = read(found), read(plain)
        assert (page.tags, page.links) == (usual.tags, usual.links)
        assert printable(text).strip() in map(str.strip, page.texts)
    assert ElementTree.fromstring(reports.junit(found)).findtext(".//system-out") == printable(text)


def test_junit_counts_no_baseline_and_passes_nothing_unverified():
    found = [result(status) for status in ("passed", "failed", "unverified", "known failure")]
    xml = reports.junit(validation(*found, result("failed", is_baseline=True)))
    [suite] = ElementTree.fromstring(xml)
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["4", "1", "2"]
    assert [case[0].tag for case in suite] == ["system-out", "failure", "skipped", "skipped"]


def test_the_page_needs_nothing_from_elsewhere():
    page = Page(reports.page(validation(result())))
    assert page.links == ["#run-1", "logs/1.log.gz"]
    assert not page.tags & {"script", "link", "img"}


def test_the_charts_show_the_logs_figures():
    ops, share, memory = charts(result().run)
    assert [(bar.label, bar.figure) for bar in ops.bars[:2]] == [
        ("ADD", "3.00 ms"),
        ("MUL_MAT", "0.90 ms"),
    ]
    assert ops.bars[1].segments[0].percent == pytest.approx(30)
    assert [(bar.label, bar.figure) for bar in share.bars] == [("OPU", "75.0%"), ("CPU", "25.0%")]
    assert (memory.bars[0].figure, memory.series) == ("114.50 MiB", ["KV", "compute", "model"])
    assert not any(chart.bars for chart in charts(read_run("")))
