"""`autotune report`, read by a real browser where there is one."""

import base64
import json
import math
import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import autotune as at
from autotune.arguments import Call
from autotune.cli import main
from autotune.log import reading, writing
from autotune.log.record import OK, Record, Setting, Timing, logged_target
from autotune.model import corpus, store
from autotune.report.findings import gather
from autotune.runtime.host import cpu_target
from schedules import templates

pytest.importorskip("matplotlib")
pytest.importorskip("jinja2")

LABEL, CPU, CAUSE = (
    "x<b>y</b> & $z^$ {{ 7 * 7 }}",
    "<script>document.title='run'</script>",
    "</table><img src=x>",
)

#: The page allows no script of its own, so one that frames it asks the browser what it shows.
PROBE = """<meta charset="utf-8"><iframe src="report.html" width="1200"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document;
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title, text: page.body.innerText,
    images: [...page.images].map(image => image.naturalWidth > 0),
    overflows: page.documentElement.scrollWidth > 1200,
    fetched: frames[0].performance.getEntriesByType("resource").length,
  });
};
</script>"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Made-up trials in which only `unroll` matters, here and elsewhere; and a workload that never ran."""
    (step,) = Call.of(at.softmax, [at.Spec((64, 1000))], {}).plan.steps
    target = logged_target(cpu_target())
    here = Setting(step.workload, target, templates.REVISION, "warm")
    records = []
    for number, config in enumerate(templates.space(step.workload, target).sample(30, 0)):
        speedup = math.sqrt(config["unroll"])
        timing = Timing(*[1e-4 / speedup] * 3)
        records.append(Record(here, config, "trial", f"time {number:02}", "softmax", OK, timing, speedup))
    records.append(
        replace(records[0], role="winner", timing=Timing(*[4e-5] * 3), speedup=2.5, interval=(2, 3))
    )
    elsewhere = replace(here, target=replace(target, name=CPU))
    records += [replace(record, setting=elsewhere, label=LABEL) for record in records[:3]]
    records.append(replace(records[-1], config={"<i>": "unknown"}))
    for setting in (here, replace(here, cache="cold")):
        records.append(
            Record(setting, records[0].config, "trial", "time 50", "softmax", "crash", error=CAUSE)
        )
    path = tmp_path_factory.mktemp("report") / "<u>log.jsonl"
    writing.append(path, records)
    return path


@pytest.fixture(scope="module")
def page(log):
    path = log.with_name("report.html")
    assert main(["report", "--log", str(log), "--output", str(path)]) == 0
    return path


def test_the_page_has_the_figures_and_needs_no_other_file(page):
    read = Page(page.read_text())
    row = read.texts[read.texts.index("softmax") + 2 :][:7]
    assert row[:4] + row[5:] == ["100 us", "40.0 us", "2.50x", "12.8", "31", "1"]
    assert row[4].endswith("%")
    assert read.texts[read.texts.index(LABEL) + 6] == "-"  # a copy here says nothing of other hardware
    assert "Every candidate failed." in read.texts
    links = [value for _, each in read.tags for name, value in each.items() if name in ("src", "href")]
    assert links and all(link.startswith(("#", "data:")) for link in links)
    assert not {"script", "u", "i"} & {tag for tag, _ in read.tags}


def test_the_knob_that_mattered_is_found(log):
    shares = gather(reading.read(log).records)[0].knob_shares
    assert next(iter(shares)) == "unroll" and shares["unroll"] > 0.7


def test_predictions_are_on_the_scale_of_the_measurements(log, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_LOG", str(tmp_path / "log.jsonl"))
    store.train(corpus.read([log]), rounds=60).save(store.own_model("cpu"))
    from autotune.report import plots

    findings = gather(reading.read(log).records)[0]
    predicted, measured = np.log(findings.predictions).T
    assert np.corrcoef(predicted, measured)[0, 1] > 0.9
    assert np.abs(predicted - measured).max() < math.log(3)
    assert b">predicted<" in base64.b64decode(plots.image_url(findings).partition(",")[2])


def test_a_browser_shows_markup_as_text(page, log, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    probe = page.with_name("probe.html")
    probe.write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom" + " no-sandbox" * (
        not os.geteuid()
    )
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}",
        probe.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(Page(dom).texts[0])
    assert all(text in seen["text"] for text in (LABEL, CPU, CAUSE, str(log)))
    del seen["text"]
    assert seen == {"title": "autotune report", "images": [True, True], "overflows": False, "fetched": 0}


def test_the_log_is_never_replaced_and_an_empty_one_is_explained(log, tmp_path, capsys):
    before = log.read_bytes()
    assert main(["report", "--log", str(log), "--output", str(log)]) == 2
    assert log.read_bytes() == before
    (tmp_path / "empty").touch()
    assert main(["report", "--log", str(tmp_path / "empty"), "--output", str(tmp_path / "page")]) == 1
    assert "nothing is tuned" in capsys.readouterr().err
