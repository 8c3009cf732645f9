"""Slicing, playing, zooming and picking on the page, against NumPy."""

import itertools
import threading

import h5py
import numpy as np
import pytest
from helpers import assert_same, values, write
from http_server import serving
from selenium.webdriver import Keys

import slabwise as sw

COUNTS, STACK = values((4, 5, 6, 7)), values((30, 8, 10))
LINE_COLOURS = {0x1F66D0, 0xF28E2C, 0xE15759}


def assert_shows(page, plane, pane=0, ends=None):
    """In grey, at the middle of each element."""
    pixels, (low, high) = page.pixels(pane=pane) & 255, ends or (plane.min(), plane.max())
    rows, columns = (
        ((np.arange(n) + 0.3) / n * size).astype(int) for n, size in zip(plane.shape, pixels.shape, strict=True)
    )
    np.testing.assert_allclose(pixels[np.ix_(rows, columns)], (plane - low) / (high - low) * 255, atol=1)


def test_it_opens_on_the_nexus_plot_with_its_labels(page):
    page.load()
    assert page.state["path"] == "/entry/counts" and page("#step-0 output").text == "7.0 keV"
    assert page.texts("#storage dd") == ["4 × 5 × 6 × 7", "int32", "1 × 2 × 3 × 7", "gzip"]  # noqa: RUF001
    assert page("nav [aria-current=true]").text.startswith("counts")


def test_each_pair_of_axes(page):
    page.open("path=/entry/counts&index=1,2,3,4&map=grey")
    for y, x in itertools.permutations(range(4), 2):
        page.run(
            "for (const each of arguments) document.querySelector(each).click()",
            f"#axis-{x} [value=x]",
            f"#axis-{y} [value=y]",
        )
        page.settle()
        plane = np.moveaxis(COUNTS, (y, x), (-2, -1))[tuple(axis + 1 for axis in range(4) if axis not in (y, x))]
        assert_shows(page, plane)
    assert page.value_at(0.01, 0.99) == str(plane[0, -1])


def test_an_address_of_the_first_release_opens_the_same_view(page):
    page.open(
        "path=/entry/counts&view=image&x=2&y=3&index=0,3,0,0&slab=1:4,,,&zoom=,,1:5,&projection=mean&map=grey&scale=linear&range=0:900"
    )
    assert_shows(page, COUNTS[1:, 3, 1:5].mean(0).T, ends=(0, 900))


def test_a_range_is_applied_when_it_is_typed_in_full(page):
    page.open("path=/stack&map=grey")
    page.click("#axis-0 [value=project]")
    page.type("#step-0 .start", "10", Keys.TAB)
    page.type("#step-0 .stop", "20")
    assert page.state["slab"] == "10:20,,"
    for name in ("sum", "mean", "max"):
        page.choose("#step-0 select", name)
        assert_shows(page, getattr(STACK[10:20], name)(0))
    page.type("#step-0 .start", "25")
    assert "25:20 of axis 0 is empty" in page("#notices").text and page.state["slab"] == "10:20,,"
    page.type("#step-0 .stop", "-2")
    assert page("#notices").text == "" and page.state["slab"] == "25:28,,"
    page.click("#axis-0 [value=fix]")
    page.type("#step-0 .index", "30")
    assert "from 0 to 29" in page("#notices").text
    page.type("#step-0 .index", "12")
    assert page("#notices").text == ""
    assert_shows(page, STACK[12])


def test_a_colour_range_is_applied_or_the_reason_is_shown(page):
    page.open("path=/stack&map=grey")
    page.type("#low", "500")  # above the automatic greatest
    assert {"< 500", f"max {STACK[0].max()}"} <= set(page.written()) and page.state["range"] == "500:"
    page.type("#high", "100")
    assert (
        "500, must be below the greatest, 100" in page("#notices").text
        and page("#high").get_attribute("value") == "100"
    )
    page.type("#low", "0,5")
    assert page("#notices").text == "" and page.state["range"] == "0.5:100"
    assert_shows(page, STACK[0], ends=(0.5, 100))
    page.type("#low", "0")
    page.choose("#scale", "log")
    assert "A log scale has no 0" in page("#notices").text and page("#low").get_attribute("value") == "0"
    page.type("#low", "1")
    assert page("#notices").text == ""
    assert_shows(page, np.log(STACK[0]), ends=(0, np.log(100)))


def test_numbers_as_people_type_them(page):
    page.open("path=/stack")
    typed = {
        " 1e3 ": 1000, "\N{MINUS SIGN}2,5": -2.5, "+.5": 0.5, "0,125": 0.125, "1 000": 1000, "1,234.5": 1234.5,
        "1'000": 1000, "1,234,567": 1234567, "\N{FULLWIDTH DIGIT ONE}0": 10, "1,5E-3": 0.0015,
        "1,000": "could be 1000 or 1.000", "1.2.3": "not a number", "0x10": "not a number", "1e999": "not a number",
    }  # fmt: skip
    script = """
        const [texts, done] = arguments;
        import("./dom.js").then(({ parseNumber }) => done(texts.map((text) => {
          try { return parseNumber(text); } catch (error) { return error.message; }
        })));
    """
    for got, expected in zip(page.driver.execute_async_script(script, list(typed)), typed.values(), strict=True):
        assert expected in got if isinstance(expected, str) else got == expected


def test_the_histogram_shows_the_elements_and_sets_the_range(page):
    page.open("path=/stack&map=grey")
    page.click("#show-histogram")
    width, plane = page("#histogram").rect["width"], STACK[0]
    script = (
        "const c = arguments[0]; return [...c.getContext('2d').getImageData(24, c.height - 25, c.width - 48, 1).data]"
    )
    is_bar = np.array(page.run(script, page("#histogram")))[::4] < 250
    middles = ((np.arange(128) + 0.5) / 128 * (width - 48)).astype(int)
    np.testing.assert_array_equal(is_bar[middles][1:120], np.histogram(plane, 128)[0][1:120] > 0)
    actions = page.actions().move_to_element_with_offset(page("#histogram"), int(width / 2) - 26, 0)
    page.do(actions.click_and_hold().move_to_element(page("#histogram")).release())
    high = float(page("#high").get_attribute("value"))
    assert high == pytest.approx((plane.min() + plane.max()) / 2, abs=0.5) and f"> {high:g}" in page.written()
    page.click("#automatic")
    page.click("#show-histogram")
    assert_shows(page, plane)


def test_playing_shows_each_frame_in_order_and_reads_them_in_runs(page):
    page.load("path=/stack&map=grey")
    page.run("""
        window.titles = [];
        new MutationObserver((changes) => titles.push(changes[0].target.ariaLabel))
          .observe(document.getElementById("plot"), { attributeFilter: ["aria-label"] });
    """)
    page.choose("#rate", "fastest")
    page("#step-0 .play").click()
    page.until(lambda: len(page.run("return titles")) > 33)
    page.click("#step-0 .play")
    shown = [int(title.partition("[")[2].partition(",")[0]) for title in page.run("return titles")]
    assert [index for index, _ in itertools.groupby([0, *shown])][:32] == [*range(30), 0, 1]
    assert page.run("return performance.getEntries().filter(e => e.name.includes('api/pixels')).length") < 25
    index = int(page("#step-0 .index").get_attribute("value"))
    assert page.state["index"] == f"{index},0,0" and page("#step-0 .play").get_attribute("aria-pressed") == "false"
    assert_shows(page, STACK[index])


def test_a_damaged_frame_does_not_spoil_those_that_were_read_with_it(page, show, path):
    write(path, STACK, chunks=(1, 8, 10), compression="gzip")
    with h5py.File(path, "a") as file:
        file["data"].id.write_direct_chunk((2, 0, 0), b"nonsense")
    show(path, "path=/data&map=grey")
    for index in (1, 2, 3):
        page.press(Keys.RIGHT)
        assert ("damaged" in page("#message").text) == (index == 2)
    assert_shows(page, STACK[3])


def test_an_arrow_steps_after_a_choice_from_a_menu_by_the_pointer(page):
    page.open("path=/stack")
    page.run("document.getElementById('map').dispatchEvent(new Event('pointerdown'))")
    page.choose("#map", "grey")
    page.press(Keys.RIGHT, Keys.RIGHT, Keys.DOWN, Keys.UP, Keys.UP)
    assert (page.state["map"], page.state["index"]) == ("grey", "3,0,0")
    assert_shows(page, STACK[3])


def test_a_colour_picture(page, show):
    photo = np.random.default_rng(0).integers(0, 256, (4, 5, 3), "u1")
    show(photo)
    assert page.colour_at(0.9, 0.3) == int.from_bytes(photo[3, 1].tobytes())
    assert page.value_at(0.9, 0.3) == ", ".join(map(str, photo[3, 1]))
    assert_same(np.load(page.export(".npy")), photo)
    page.click("#axis-2 [value=fix]")
    assert page.value_at(0.9, 0.3) == str(photo[3, 1, 0])
    page.click("#axis-2 [value=x]")
    page.click("#axis-1 [value=y]")
    page.click("#axis-0 [value=rgb]")
    assert_same(page.python(data=photo), photo.transpose(1, 2, 0))


def test_three_sections_are_linked(page):
    page.open("path=/stack&map=grey")
    page.click("[data-view=sections]")
    page.do(page.point(2.5 / 8, 7.5 / 10).click())
    page.do(page.point(2.5 / 8, 20.5 / 30, pane=1).click())
    assert page.state["index"] == "20,2,7"
    planes = STACK[20], STACK[:, :, 7].T, STACK[:, 2]
    low, high = min(each.min() for each in planes), max(each.max() for each in planes)
    for pane, plane in enumerate(planes):
        place = 5.5 / plane.shape[0], 3.5 / plane.shape[1]
        assert page.value_at(*place, pane=pane) == str(plane[5, 3])
        assert page.colour_at(*place, pane=pane) & 255 == pytest.approx((plane[5, 3] - low) / (high - low) * 255, abs=1)


def test_a_click_marks_the_pixel_and_gives_a_profile_without_moving_the_picture(page):
    page.open("path=/entry/counts")
    before, plain = (page.box(), page("#plot").rect), page.pixels()
    page.do(page.point(0.25, 0.95).click())
    assert (page.box(), page("#plot").rect) == before
    marked = np.argwhere(page.pixels() != plain)
    np.testing.assert_allclose(
        [marked.min(0), marked.max(0)] / np.array(plain.shape), [[1 / 6, 6 / 7], [2 / 6, 1]], atol=0.01
    )
    assert list(page.ticks("below", "#profile-plot")) == ["7", "7.5", "8", "8.5"] and page.ticks(
        "left", "#profile-plot"
    )
    assert page.value_at(0.5, 0.9, "#profile-plot") == str(COUNTS[3, 0, 1, 6])
    page.choose("#profile-axis", "axis 1")
    page.load(page.driver.current_url.partition("#")[2])
    assert page.value_at(0.5, 0.9, "#profile-plot") == str(COUNTS[0, 4, 1, 6])
    page.click("#profile-close")
    assert "pick" not in page.state and not page("#profile").is_displayed()


def test_a_rectangle_is_plotted_along_another_axis(page):
    page.open("path=/stack")
    page.click("#region")
    start, end = page.offset(5.5 / 8, 1.5 / 10), page.offset(2.5 / 8, 3.5 / 10)
    page.do(page.point(5.5 / 8, 1.5 / 10).click_and_hold().move_by_offset(*np.subtract(end, start).tolist()).release())
    page.click("#region")
    page.click("#profile-dock")
    for name in ("mean", "max", "sum"):
        page.choose("#reduction", name)
        expected = getattr(STACK[:, 2:6, 1:4], name)((1, 2))
        assert float(page.value_at(0.5, 17.5 / 30, "#profile-plot")) == expected[17]
        assert {f"max {expected.max():g}", f"min {expected.min():g}"} <= set(page.written("#profile-plot"))
    np.testing.assert_array_equal(
        np.loadtxt(page.saved(".csv", "#profile-save"), delimiter=",").T, [range(30), expected]
    )
    page.do(page.point(0.5, 17.5 / 30, "#profile-plot").click())
    assert page.state["index"] == "17,0,0"


def test_several_lines_on_one_plot(page, show, path):
    rows, fit = values((3, 50), "f8"), np.linspace(-5, 200, 50)
    with h5py.File(path, "w") as file:
        file.update(rows=rows, fit=fit, **{"plot/y": rows[0], "plot/model": fit})
        file["plot"].attrs.update(NX_class="NXdata", signal="y", auxiliary_signals=["model"])
    show(path)
    assert {"y", "model"} <= set(page.written())
    page.go("path=/rows&view=line")
    page.click("#keep")
    page.press(Keys.RIGHT, Keys.RIGHT)
    page.click("#keep")
    page.click("nav [data-path='/fit']")
    page.go(page.driver.current_url.partition("#")[2])
    assert {"fit", "rows[0, :]", "rows[2, :]", "max 200", "min -5"} <= set(page.written())
    assert set(page.pixels().flat) >= LINE_COLOURS and float(page.value_at(0.5, 0.21)) == fit[10]
    assert page("#readout").text.endswith(f"rows[0, :]: {rows[0, 10]} · rows[2, :]: {rows[2, 10]}")
    page.click("#clear")
    assert "keep" not in page.state and len(set(page.pixels().flat) & LINE_COLOURS) == 1


def test_zooming_fetches_detail_and_stays_put_at_its_deepest(page):
    page.open("path=/hot&zoom=1000:2500,3500:5000")
    assert "greatest" in page("#note").text
    page.scroll(234.5 / 1500, 821.5 / 1500, 14)
    deepest = page.state["zoom"]
    (top, bottom), (left, right) = (map(float, part.split(":")) for part in deepest.split(","))
    assert (
        page("#note").text == "" and bottom - top == pytest.approx(2) and abs(top - 1234) < 4 and abs(left - 4321) < 4
    )
    page.scroll(0.1, 0.9, 3)
    assert page.state["zoom"] == deepest
    page.do(page.point(0.5, 0.5).click_and_hold().move_by_offset(200, 0).release())
    assert float(page.state["zoom"].rpartition(":")[2]) == pytest.approx(right - 400 / page.box()["width"], abs=0.02)


def test_a_double_click_only_resets(page):
    page.open("path=/stack&zoom=,2:5,3:6")
    page.do(page.point(0.5, 0.5).double_click())
    assert not {"zoom", "pick"} & set(page.state) and not page("#profile").is_displayed()


def test_a_slow_file_shows_progress_and_can_be_cancelled(page, show, path):
    array = write(path, values((48, 512, 512), "u1"), chunks=(1, 512, 512))
    with h5py.File(path) as file:
        late = file["data"].id.get_chunk_info(44).byte_offset
    with serving(path.parent) as server:
        show(server.url(path.name), "path=/data")
        flowing = threading.Event()
        server.fault = lambda request: None if request.stop <= late else flowing.wait(60) and None
        page("#axis-0 [value=project]").click()
        page.until(lambda: page("#working").is_displayed() and 0 < float(page("#progress").get_attribute("value")) < 1)
        page.click("#cancel")
        assert "Cancelled" in page("#message").text and not page("#working").is_displayed()
        flowing.set()
        page.click("#again")
        assert f"min {array.max(0).min()}" in page.written() and not page("#message").is_displayed()


def test_follow_shows_the_newest_frame_and_extends_the_plots(page, show, path, writer):
    def append(frames):
        run(f"frames.resize(len(frames) + {len(frames)}, 0); frames[-{len(frames)}:] = {frames.tolist()}; file.flush()")

    run = writer(path)
    run("frames = file.create_dataset('frames', (0, 8, 10), 'i4', maxshape=(None, 8, 10), chunks=(1, 8, 10))")
    run("file.swmr_mode = True")
    append(STACK[:3])
    show(path, "path=/frames&map=grey&pick=,2:6,1:4")
    page.click("#follow")
    assert page.state["index"] == "2,0,0"
    for start, stop in ((3, 4), (4, 9)):
        append(STACK[start:stop])
        sums = STACK[:stop, 2:6, 1:4].sum((1, 2))
        page.until(lambda: f"max {sums.max()}" in page.written("#profile-plot"))  # noqa: B023
        page.settle()
        assert page.value_at(0.95, 0.95) == str(STACK[stop - 1, -1, -1]) and f"min {sums.min()}" in page.written(
            "#profile-plot"
        )
    assert page.run("return performance.getEntries().some(e => e.name.includes('known=3'))")  # only the new part
    page.go("path=/frames&view=line&x=0&follow=true")
    append(STACK[9:12])
    page.until(lambda: f"max {STACK[11, 0, 0]}" in page.written())


def test_follow_takes_in_the_new_files_of_a_pattern(page, show, tmp_path):
    for number in (2, 10):
        sw.save(tmp_path / f"run_{number}.h5", "frames", STACK[number : number + 2])
    show(tmp_path / "run_*.h5", "path=/frames&index=2,0,0")
    assert page.texts("#storage dd")[0].startswith("4 ") and page.value_at(0.05, 0.05) == str(STACK[10, 0, 0])
    assert_same(page.python(), STACK[10])
    page.click("#follow")
    sw.save(tmp_path / "draft", "frames", STACK[20:22])
    (tmp_path / "draft").rename(tmp_path / "run_11.h5")
    page.until(lambda: f"max {STACK[21].max()}" in page.written())
