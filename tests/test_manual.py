import inspect
import re
import runpy

import manual
import pytest

import slabwise as sw
from slabwise import _config

LOCAL = [name for name, text in manual.PAGES.items() if any(manual.examples(text)) and '"s3://' not in text]


@pytest.mark.parametrize("page", LOCAL)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.make_files(tmp_path)
    cache = _config.current().cache
    try:
        manual.run(manual.PAGES[page])
    finally:
        sw.config(cache=cache)


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere(page):
    folder = manual.ROOT if page == "README.md" else manual.ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", manual.PAGES[page]):
        file = folder / (target or page)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_chart_shows_the_tables():
    drawn = runpy.run_path(str(manual.ROOT / "benchmarks/chart.py"))["draw"](manual.PAGES["benchmarks.md"])
    assert "hidefix" in drawn and drawn == (manual.ROOT / "docs/benchmarks.svg").read_text()


def test_the_readme_lists_every_page():
    assert [name for name in manual.PAGES if f"(docs/{name})" not in manual.PAGES["README.md"]] == ["README.md"]


@pytest.mark.parametrize("name", sw.__all__)
def test_the_reference_has_every_name_member_and_keyword(name):
    thing = getattr(sw, name)
    rows = " ".join(row for row in manual.PAGES["reference.md"].splitlines() if re.match(rf"\|[^|]*`sw\.{name}\b", row))
    wanted = {name}
    if inspect.isclass(thing):
        wanted |= {member for member in vars(thing) if not member.startswith("_")}
    if inspect.isfunction(thing) or thing in (sw.Loader, sw.config):
        wanted |= inspect.signature(thing).parameters.keys()
    assert not wanted - set(re.findall(r"\w+", rows))
