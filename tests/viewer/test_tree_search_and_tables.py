"""The tree, search, tables, panels and history on the page."""

import h5py
import numpy as np
import pytest
from helpers import assert_same, values
from selenium.webdriver import Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

import slabwise as sw

LONG, COMMON_START = "é" * 2500 + " the end", "a_name_with_a_very_long_start_that_is_common_to_all_of_them_"
ROWS = 5 * 10**9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finding")
    (folder / "day 2").mkdir()
    (folder / "notes.txt").write_text("no array")
    for number in (9, 10):
        np.save(folder / f"day 2/run_{number}.npy", values((3, 4)) * number)
    with h5py.File(folder / "main.h5", "w") as file:
        file.create_dataset("tall", (ROWS, 300), "i4", chunks=(10, 300))[ROWS - 10 :] = values((10, 300))
        file["tall"][1234560:1234570] = values((10, 300), seed=1)
        file.create_dataset("torn", data=np.arange(3000), chunks=(1000,), compression="gzip")
        file["torn"].id.write_direct_chunk((1000,), b"nonsense")
        file.update({"texts": ["short", LONG], "plain/x": [1, 2], "plot/y": [5, 6, 7], b"caf\xe9/n\xff": [3, 4]})
        file.update({f"series/{COMMON_START}{number}": [number] for number in (1, 2)})
        file["plot"].attrs.update(NX_class="NXdata", signal="y")
        file["plain"].attrs.update({"history": LONG, "numbers": np.arange(900)} | {f"z{n:03}": n for n in range(320)})
    with sw.view(folder) as viewer:
        yield viewer.url


def test_a_folder_is_browsed_by_arrows_and_enter(page, folder):
    page.load("", folder)
    assert page.texts("#tree .name") == ["day 2", "main.h5", "notes.txt"]
    page.press("/", Keys.DOWN, Keys.RIGHT)
    assert page.texts("#tree .name")[1:3] == ["run_9.npy", "run_10.npy"]
    page.press(Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert page.value_at(0.9, 0.9) == str(values((3, 4))[-1, -1] * 10)
    page.press(Keys.LEFT, Keys.LEFT, Keys.LEFT, Keys.END, Keys.ENTER)
    assert "run_9.npy" not in page("#tree").text and "notes.txt is not" in page("#message").text
    page.type("#search", "RUN_9")
    assert page.state["path"] == "/day 2/run_9.npy/data" and not page("#message").is_displayed()


def test_search_reaches_every_name_and_the_tree_reveals_it(page):
    page.open("path=/stack")
    page.type("#search", "N09999", "")
    assert page.texts("#found .name") == [f"n09999{digit}" for digit in range(10)]
    page.press(*[Keys.DOWN] * 10, Keys.ENTER)
    assert page.state["path"] == "/many/n099999"
    page.press(Keys.ESCAPE)
    row, tree = page("#tree [aria-current=true]"), page("#tree").rect
    assert row.text == "n099999" and tree["y"] <= row.rect["y"] < tree["y"] + tree["height"]
    page.click("#tree .more")
    assert len(page.texts("#tree [data-path^='/many/']")) == 400
    page.click("#tree [data-path='/many'] i")


def test_all_matches_can_be_paged_through(get):
    found = get("api/search", text="MANY n0", offset=99_800).json()
    assert (found["total"], found["entries"][-1]["path"]) == (100_000, "/many/n099999")


def test_the_ends_of_long_names_are_visible(page, folder):
    page.open("path=/main.h5/texts", folder)
    page.type("#search", "common", "")
    ends = page.driver.find_elements("css selector", "#found .name > :last-child")
    assert [end.text[-6:] for end in ends] == ["them_1", "them_2"]
    assert all(end.rect["x"] + end.rect["width"] < page("#names").rect["width"] for end in ends)
    page.press(Keys.ESCAPE)


def test_groups_leave_the_plot_and_back_and_forward_step_through_views(page, folder):
    page.load("path=/main.h5/plain/x", folder)
    for group in ("series", "series", "plain"):
        page.click(f"#tree [data-path='/main.h5/{group}']")
        assert "max 2" in page.written() and page("#plot").is_displayed()
    page.click("#tree [data-path='/main.h5/plot']")
    assert "max 7" in page.written()
    page.click("[data-view=table]")
    for move, greatest in [("back", 7), ("back", 2), ("forward", 7)]:
        getattr(page.driver, move)()
        page.until(lambda: f"max {greatest}" in page.written() and page("#plot").is_displayed())  # noqa: B023
        page.settle()
    page.driver.forward()
    page.until(lambda: page("#table").is_displayed() and page.texts("#table td") == ["5", "6", "7"])


def test_a_table_scrolls_and_jumps_to_any_row_and_keeps_its_place(page, folder):
    def first_row():
        return (
            int(page.texts("#table tbody th")[0]),
            int(page.texts("#table thead th")[1]),
            int(page.texts("#table td")[0]),
        )

    page.open("path=/main.h5/tall&view=table", folder)
    page.type("#row", "1,234,561")
    page.type("#column", "150")
    assert first_row() == (1234561, 150, values((10, 300), seed=1)[1, 150])
    page.do(page.actions().scroll_from_origin(ScrollOrigin.from_element(page("#cells")), 0, 66))
    page("#cells").send_keys(Keys.RIGHT, Keys.UP)
    page.settle()
    page.load(page.driver.current_url.partition("#")[2], folder)
    assert first_row() == (1234563, 151, values((10, 300), seed=1)[3, 151])
    page.run("arguments[0].scrollTo(1e9, 1e9)", page("#cells"))
    page.until(lambda: page.texts("#table td")[-1] == str(values((10, 300))[-1, -1]))
    frame, heading, last = (
        page("#cells").rect,
        page("#table th").rect,
        page("#table tbody tr:last-child td:last-child").rect,
    )
    assert page.texts("#table tbody th")[-1] == str(ROWS - 1)
    assert (heading["x"], heading["y"]) == pytest.approx((frame["x"], frame["y"]), abs=1)
    assert (
        last["y"] + last["height"] <= frame["y"] + frame["height"]
        and last["x"] + last["width"] <= frame["x"] + frame["width"]
    )


def test_a_table_can_be_moved_past_a_damaged_chunk(page, folder):
    page.open("path=/main.h5/torn&view=table", folder)
    page.type("#row", "1500")
    assert "damaged" in page("#message").text and page.texts("#table td") == []
    page.type("#row", "2500")
    assert page.texts("#table td")[0] == "2500" and not page("#message").is_displayed()


def test_what_is_cut_short_says_so_and_can_be_expanded(page, folder):
    def expanded(selector):
        page.click(selector)
        text = page("#dialog-text").text
        page.click("#dialog-close")
        return text

    page.open("path=/main.h5/texts", folder)
    assert page.texts("#table td")[1].endswith("é…") and expanded("#table .expand") == LONG
    page.click("#tree [data-path='/main.h5/plain']")
    assert expanded("#attributes .expand") == LONG
    assert expanded("#attributes > :nth-child(2) .expand") == str(list(range(900)))
    assert page("#more-attributes").text == "22 more…"
    page.click("#more-attributes")
    assert page.texts("#attributes dd")[-1] == "319"


def test_a_name_that_is_not_utf8(page, folder):
    page.open("path=/main.h5/texts", folder)
    page.type("#search", "caf", "")
    page.press(Keys.DOWN, Keys.DOWN, Keys.ENTER)
    page.load(page.driver.current_url.partition("#")[2], folder)
    assert (
        page("#tree [aria-current=true] .name").get_attribute("textContent") == r"n\xff" and "max 4" in page.written()
    )
    assert_same(page.python(), np.array([3, 4]))


def test_odd_arrays_and_text_that_stays_text(page):
    page.open("path=/stack")
    for path, part, expected in [
        ("/damaged", "#message", "chunk (0,) of /damaged is damaged"),
        ("/scalar", "#table", "2.5"),
        ("/empty", "#message", "no elements"),
        ("/text", "#table", "=1+1"),
        ("/records", "#table", "@n v\n0\n-1 2.5"),
        ("/<img src=x onerror=alert(1)>", "#attributes", "<b>key</b>\n<script>alert(2)</script>"),
    ]:
        page.click(f"#tree [data-path='{path}']")
        assert expected in page(part).text
    assert not page.texts("img, dt b, body script")
    page.open("path=/stak")
    assert "Did you mean 'stack'" in page("#message").text
    page.click("#home")
    assert page.state["path"] == "/entry/counts" and page("#plot").is_displayed()


def test_panels_collapse_and_resize(page):
    page.open("path=/stack")
    before = page("#plot").rect["width"]
    page.do(page.actions().drag_and_drop_by_offset(page("#names-edge"), 60, 0))
    assert page("#plot").rect["width"] == pytest.approx(before - 60, abs=4)
    page.driver.resize(800, 600)
    try:
        page.load("path=/stack")
        assert np.prod(list(page("#plot").size.values())) > 0.7 * 800 * 600
        assert page.run("return document.documentElement.scrollWidth") == 800 and page("#step-0 .play").is_displayed()
        for panel in ("names", "info"):
            page.click(f"#{panel}-toggle")
            assert page(f"#{panel}").is_displayed() and page("#plot").rect["width"] > 500
    finally:
        page.driver.resize()


def test_an_old_or_shortened_address_leads_on(page, serve, path):
    sw.save(path, "data", values((3, 4, 5)))
    first = serve(path)
    page.load("path=/data&index=2,0,0", first.viewer.url.rstrip("/"))
    assert page.state["index"] == "2,0,0" and page("#plot").is_displayed()
    first.viewer.close()
    page.click("[data-view=line]")
    assert "does not answer" in page("#message").text
    second = serve(path, port=first.address.port)
    page.click("#again")
    assert "earlier run" in page("#message").text
    page.driver.refresh()
    page("input").send_keys(second.viewer.url, Keys.ENTER)
    page.until(lambda: page("#plot") and f"max {values((3, 4, 5))[2, 0].max()}" in page.written())
    page.driver.get("about:blank")
