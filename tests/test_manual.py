import re
import runpy

import manual
import numpy as np
import pytest
from PIL import Image

import slabwise as sw
from slabwise._base import config
from slabwise._cli import demo

DOCS = manual.ROOT / "docs"
LOCAL = [name for name, text in manual.PAGES.items() if any(manual.examples(text)) and '"s3://' not in text]


@pytest.mark.parametrize("page", LOCAL)
def test_the_examples_run_and_make_the_pictures_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_SLICES", [])  # its timed reads are slow, and the command's own test has them
    text, cache = manual.PAGES[page], config.current().cache
    if "slabwise demo" not in text:  # such a page must make all its own files
        manual.make_files(tmp_path)
    try:
        manual.run(text)
    finally:
        sw.config(cache=cache)
    for name in re.findall(r"\(pictures/(\w+\.png)\)", text):
        if f"-o {name}" in text:
            with Image.open(name) as made, Image.open(DOCS / "pictures" / name) as shown:
                ours, theirs = (np.asarray(picture.convert("RGB"), int) for picture in (made, shown))
            assert np.abs(ours - theirs).mean() < 8  # another NumPy may draw other noise


def test_a_wrong_output_is_noticed():
    with pytest.raises(AssertionError):
        manual.run("```python\nprint(1)\n```\n\n```text\n2\n```\n")


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere_in_the_repository(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", manual.PAGES[page]):
        file = manual.FILES[page].parent / (target or page)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", manual.PAGES[file.name], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
    for path in re.findall(r"`((?:examples|scripts|tests)/[\w/.-]+)", manual.PAGES[page]):
        assert (manual.ROOT / path).exists(), path


def test_the_chart_shows_the_table_of_the_readme():
    drawn = runpy.run_path(str(DOCS / "speed.py"))["draw"](manual.PAGES["README.md"])
    assert "h5py" in drawn and drawn == (DOCS / "pictures/speed.svg").read_text(encoding="utf-8")


def test_the_readme_lists_every_page():
    missing = {name for name in manual.PAGES if not re.search(rf"\((docs/)?{name}\)", manual.PAGES["README.md"])}
    assert missing == {"README.md", "index.md"}
