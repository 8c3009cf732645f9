"""Search, the keyboard, text that does not fit, and what the side panel says."""

import h5py
import netCDF4
import numpy as np
import pytest
from helpers import assert_same, values
from selenium.webdriver import Keys

import slabwise as sw

WIDE, HEADING = "温\N{CANADIAN SYLLABICS NNGI}" * 15, "a_heading_that_is_far_too_long_for_its_column_" * 6
IS_CUT_SILENTLY = """
    return [...document.querySelectorAll("#table :is(th, td, th div)")].filter((each) =>
      each.scrollWidth > each.clientWidth + 1
        && (getComputedStyle(each).textOverflow !== "ellipsis" || each.children.length)
    ).map((each) => each.textContent);
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("details")
    sw.save(folder / "detector.h5", "bank/frames_of_bank", values((2, 3)))
    with h5py.File(folder / "main.h5", "w") as file:
        file.attrs["title"] = "the whole file"
        file.update({f"runs/run_{number}": [number, 1] for number in (4319, 432, 5)})
        file.update(
            {"a/data_quality": [1, 2], "data_group/x": [1, 2], "z/z/data": [3, 4], "z/z/up": h5py.SoftLink("/")}
        )
        file.update(outer=h5py.ExternalLink("detector.h5", "/bank"), alias=h5py.SoftLink("/runs"), twin=file["a"])
        file.update(tiny=np.array([[-1.2345678e-12, -2.3456789e-13]] * 2), soft=h5py.SoftLink("/tiny"), text=["a", "b"])
        file.create_dataset("ragged", (1,), h5py.vlen_dtype("i4"))
        file.create_dataset("refs", data=[file["a"].ref], dtype=h5py.ref_dtype)
        file.create_dataset("regions", (1,), h5py.regionref_dtype)
        layout = h5py.VirtualLayout((2, 3), "i4")
        layout[:] = h5py.VirtualSource("detector.h5", "bank/frames_of_bank", (2, 3))
        file.create_virtual_dataset("virtual", layout)
        file.update(wide=[[WIDE[:10], WIDE * 3] * 3] * 2, rows=[HEADING, WIDE], columns=[HEADING] * 6)
        for axis, name in enumerate(["rows", "columns"]):
            file["wide"].dims[axis].attach_scale(file[name])
    with netCDF4.Dataset(folder / "stations.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("station", 2), file.createDimension("letters", 8)
        names = np.array(["Oslo", "Helsinki"], "S8").view("S1").reshape(2, 8)
        for name in ("name", "station"):
            file.createVariable(name, "S1", ["station", "letters"])[:] = names
    with sw.view(folder) as viewer:
        yield viewer.url


def search(page, text):
    page("#plot").click()
    page.press("/", text)
    return page.run("return [...document.querySelectorAll('#found button')].map((each) => each.dataset.path)")


def test_search_looks_behind_links_puts_an_exact_name_first_and_replaces_its_text(page, folder):
    page.load("path=/main.h5/z/z/data", folder)
    assert search(page, "of_bank") == ["/main.h5/outer/frames_of_bank"]
    assert sorted(search(page, "run_5")) == ["/main.h5/alias/run_5", "/main.h5/runs/run_5"]
    assert search(page, "twin qual") == ["/main.h5/twin/data_quality"]
    found = search(page, "data")
    assert found[0] == "/main.h5/z/z/data" and len(found) == 5 and page("#search").get_attribute("value") == "data"


def test_members_are_in_the_order_of_their_numbers_and_the_file_has_attributes(page, folder):
    page.load("path=/main.h5/runs/run_5", folder)
    assert page.texts("#tree [data-path^='/main.h5/runs/'] .name") == ["run_5", "run_432", "run_4319"]
    page.click("#file-attributes summary")
    assert page.until(lambda: page("#globals").text.split("\n") == ["title", "the whole file"])


def test_the_keys_work_after_a_click_on_a_slider_and_not_in_a_menu(page):
    page.load("path=/entry/counts")
    page.click("#step-1 .slider")
    assert page.state["index"] == "0,2,0,0"
    page.press(Keys.LEFT)
    assert page.state["index"] == "0,1,0,0"
    page.do(page.actions().key_down(Keys.SHIFT).send_keys(Keys.RIGHT).key_up(Keys.SHIFT))
    assert page.state["index"] == "0,4,0,0"
    page.actions().send_keys(" ").perform()
    page.until(lambda: page("#step-1 .play").get_attribute("aria-pressed") == "true")
    page.press(" ")
    assert page("#step-1 .play").get_attribute("aria-pressed") == "false"

    page.open("path=/stack&index=5,0,0")
    page("#map").send_keys(Keys.DOWN)
    page.settle()
    page.click("#export")
    page.press(Keys.DOWN)
    assert page.driver.switch_to.active_element.get_attribute("data-export") == ".csv"
    assert (page.state["map"], page.state["index"]) == ("magma", "5,0,0")
    page.press(Keys.ESCAPE)


def test_the_side_panel_is_near_and_the_table_shows_its_focus(page):
    def frame():
        return page.run("return getComputedStyle(document.getElementById('table'), '::after').borderTopWidth")

    page.load("path=/stack&view=table")
    page.press(Keys.TAB, Keys.ENTER, Keys.TAB)
    assert page.driver.switch_to.active_element == page("#axis-0 [value=x]") and frame() != "2px"
    page("#cells").send_keys(Keys.DOWN)
    assert frame() == "2px"
    page.press("i")
    assert page.driver.switch_to.active_element == page("#info")


def test_the_range_fields_show_their_exponents(page, folder):
    script = """
        const field = arguments[0], typed = field.value;
        field.value ||= field.placeholder;
        const found = [field.value, field.scrollWidth <= field.clientWidth];
        field.value = typed;
        return found;
    """
    page.open("path=/main.h5/tiny", folder)
    assert page.run(script, page("#low")) == ["-1.23457e-12", True]
    page.type("#low", "-1.234567891234e-12")
    assert page.run(script, page("#low")) == ["-1.234567891234e-12", True]


def test_wide_characters_and_long_headings_fit_or_say_that_they_do_not(page, folder):
    page.open("path=/main.h5/wide", folder)
    short, long = page.texts("#table td")[:2]
    assert short == WIDE[:10] and long.endswith("…") and page.run(IS_CUT_SILENTLY) == []
    page("#cells").send_keys(Keys.RIGHT)
    page.settle()
    page.click("#table .expand")
    assert page("#dialog-text").text == WIDE * 3
    page.click("#dialog-close")


def test_netcdf_characters_are_strings(page, folder):
    page.open("path=/stations.nc/name", folder)
    assert page.texts("#table td") == page.texts("#table tbody th div") == ["Oslo", "Helsinki"]
    assert_same(page.python(), np.array(["Oslo", "Helsinki"], "S8"))


def test_the_details_say_what_an_array_is(page, folder):
    for name, expected in {
        "text": "string of variable length",
        "ragged": "ragged array of int32",
        "refs": "object reference",
        "regions": "region reference",
        "virtual": "virtual, with 1 part",
        "soft": "soft link to /tiny",
        "outer/frames_of_bank": "/outer: external link to /bank in detector.h5",
    }.items():
        page.open(f"path=/main.h5/{name}", folder)
        assert expected in page.texts("#storage dd")


def test_a_cell_that_is_run_again_takes_over_its_port(page, show, serve):
    first = serve(np.ones((2, 2)))
    show(np.full((2, 2), 7), port=first.address.port)
    assert page.value_at(0.2, 0.2) == "7" and repr(first.viewer) == "<slabwise viewer, closed>"
