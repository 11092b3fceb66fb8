"""The docs' examples run, their links lead somewhere, and their figures are the saved ones."""

import importlib
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

from bench import headlines, report
from tvmkern import radio
from tvmkern.bridge import Scenario
from tvmkern.cli.main import COMMANDS, main
from tvmkern.cli.parser import parse

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {  # a page that has not changed since the release runs once
    blocks: page.relative_to(ROOT).as_posix()
    for page in [*ROOT.glob("tests/released/examples/*.md"), *PAGES]
    if (
        blocks := tuple(
            re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.S | re.M)
        )
    )
}
SECTIONS = {  # the module and the function that write each
    "starts": ("starts", "tables"),
    "grid": ("grid_report", "tables"),
    "lengths": ("lengths_report", "tables"),
    "live": ("live", "tables"),
    "radio": ("radio", "tables"),
    "clusters": ("clusters", "tables"),
    "files": ("files", "tables"),
    "bridge": ("bridge", "tables"),
    "library": ("library", "tables"),
    "gnn": ("gnn.tables", "render"),
}


@pytest.mark.parametrize("blocks", sorted(EXAMPLES), ids=EXAMPLES.get)
def test_examples_run(blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, block in blocks:
        if language == "python":
            exec(compile(block, EXAMPLES[blocks], "exec"), names)
            continue
        for line in block.replace("\\\n", "").splitlines():
            assert main(shlex.split(line.removeprefix("$ tvmkern "), comments=True)) == 0


def test_commands_that_need_radios_or_minutes_at_least_parse():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", "")
    blocks = "".join(re.findall(r"(?ms)^```(?:sh|text)\n(.*?)^```", text))
    commands = [
        shlex.split(line, comments=True) for line in re.findall(r"(?m)^tvmkern (.*)", blocks)
    ]
    assert {"bridge", "control", "tune", "export"} <= {words[0] for words in commands}
    for words in commands:
        parse(COMMANDS, words)


def test_the_bridge_takes_its_page_s_scenario(tmp_path):
    (text,) = re.findall(r"(?ms)^```toml\n(.*?)^```", (ROOT / "docs/bridge.md").read_text())
    (path := tmp_path / "cell.toml").write_text(text)
    assert len(Scenario.read(path).links) == 2


def test_the_ofdm_example_meets_theory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(
        str(ROOT / "examples/ofdm_link.py"), run_name="__main__"
    )  # it asserts the error rates
    assert (tmp_path / "ofdm-ber.png").exists()


@pytest.mark.parametrize(
    ("rate", "size", "prefix", "half"), [(1.92e6, 128, 9, 36), (30.72e6, 2048, 144, 600)]
)
def test_the_ofdm_recipe_errs_by_under_minus_45_db_with_lte_s_prefix(rate, size, prefix, half):
    send, used = (
        runpy.run_path(str(ROOT / "examples/ofdm_link.py"))["send"],
        np.r_[-half : half + 1],
    )
    grid = np.zeros((28, size), complex)
    grid[:, used] = np.random.default_rng(0).choice([-1, 1], (28, len(used), 2)) @ [1, 1j]
    link = radio.TDL("EVA", rate, doppler_hz=5, seed=0, method="direct")
    for _ in range(2):
        received, response = send(link, grid, prefix)
        wanted = (response * grid)[:, used]
        assert np.linalg.norm(received[:, used] - wanted) < 10 ** (-45 / 20) * np.linalg.norm(
            wanted
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("name", SECTIONS)
def test_the_benchmarks_page_shows_the_saved_results(name):
    module, function = SECTIONS[name]
    writer = importlib.import_module(f"bench.{module}")
    section = report.section(name, getattr(writer, function), charted=hasattr(writer, "chart"))
    if not section:
        pytest.skip(f"no CPU has saved results of bench.{module}")
    assert section in report.PAGE.read_text()


def test_the_readme_shows_the_saved_results():
    assert headlines.text(report.RESULTS) in (ROOT / "README.md").read_text()
