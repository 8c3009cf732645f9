"""Follow, beside writers of several kinds."""

import h5py
import numpy as np
import pytest

import slabwise as sw

NEXUS = "file.attrs.update(NX_class='NXdata', signal='frames', axes=['angle', '.', '.'])"


def frame(number):
    return np.full((4, 5), number, "i4")


def wait_for_frame(page, key, number):
    """The frame holds its number."""
    page.until(lambda: (written := page.written()) and key in written[0] and f"max {number}" in written, 20)


def wait_for_profile(page, expected):
    """Of the picked pixel, as it is drawn."""

    def is_drawn():
        across, down = page.trace(0x1F66D0, "#profile-plot")
        if not len(across) or f"max {max(expected)}" not in page.written("#profile-plot"):
            return False
        heights = np.interp((np.arange(len(expected)) + 0.5) / len(expected), across, 1 - down)
        return np.allclose(heights, (expected - np.min(expected)) / np.ptp(expected), atol=0.12)

    page.until(lambda: page("#profile-plot").get_attribute("data-boxes") and is_drawn(), 20)


def test_each_frame_has_its_own_angle_whichever_is_written_first(page, show, path, writer):
    run = writer(path)
    run(f"""
        frames = file.create_dataset("frames", data=np.ones((2, 4, 5), "i4"), maxshape=(None, 4, 5), chunks=(1, 4, 5))
        angle = file.create_dataset("angle", data=[10.0, 20.0, 30.0], maxshape=(None,), chunks=(64,))
        {NEXUS}
        file.swmr_mode = True
        def append(array, value):
            array.resize(len(array) + 1, 0)
            array[-1] = value
            array.flush()
    """)
    show(path, "path=/frames&follow=true")
    assert page.written()[0] == "/frames[1, :, :] · angle 20.0 [1]"
    run("append(frames, 3); append(angle, 40)")
    wait_for_frame(page, "angle 30.0 [2]", 3)
    run("append(frames, 4); append(frames, 5)")
    wait_for_frame(page, "angle [4]", 5)
    run("append(angle, 50)")
    wait_for_frame(page, "angle 50.0 [4]", 5)
    run("append(angle, 60); file.close()")  # as a scan that is cut short leaves it
    page.load("path=/frames&index=2,0,0", page.driver.current_url.partition("#")[0])
    assert page("#step-0 output").text == "30.0"


@pytest.mark.parametrize("chunks", [(1, 4, 5), (4, 4, 5), None])
def test_a_preallocated_dataset(page, show, path, writer, chunks):
    run = writer(path)
    run(f"frames = file.create_dataset('frames', (6, 4, 5), 'i4', chunks={chunks}); frames[:2] = 7")
    run("file.swmr_mode = True")
    show(path, "path=/frames&pick=,1:2,1:2&follow=true")
    wait_for_frame(page, "[1, ", 7)
    run("frames[2] = 9; frames[3] = 3; frames[4] = 5; frames.flush()")
    wait_for_frame(page, "[4, ", 5)
    wait_for_profile(page, [7, 7, 9, 3, 5, 0])


@pytest.mark.parametrize("rows", ["3", "None"])
def test_a_raster_scan(page, show, path, writer, rows):
    run = writer(path)
    run(f"""
        storage = dict(maxshape=({rows}, 3, 4, 5), chunks=(1, 1, 4, 5))
        frames = file.create_dataset("frames", ({rows} or 1, 3, 4, 5), "i4", **storage)
        frames[0] = 1
        file.swmr_mode = True
        def put(row, column):
            frames.resize(max(len(frames), row + 1), 0)
            frames[row, column] = 10 * row + column
            frames.flush()
    """)
    show(path, "path=/frames&follow=true")
    for places in ([(1, 0), (1, 1)], [(1, 2)], [(2, 0)]):
        run("; ".join(f"put{place}" for place in places))
        row, column = places[-1]
        wait_for_frame(page, f"[{row}, {column}, ", 10 * row + column)


def test_an_axis_that_the_writer_fills_at_once_stays_where_it_was_put(page, show, path):
    with sw.open(path, "w") as file:
        file.append("frames", np.ones((1, 3, 4, 5), "i4"))
    show(path, "path=/frames&index=0,1,0,0&follow=true")
    with sw.open(path, "a") as file:
        file.append("frames", np.array([[frame(4), frame(5), frame(6)]]))
    wait_for_frame(page, "[1, 1, ", 5)


def test_a_scan_that_begins_again_under_its_name(page, show, path):
    def write(numbers):
        with h5py.File(draft := path.with_name("draft"), "w") as file:
            file["frames"] = np.array([frame(number) for number in numbers]).reshape(-1, 4, 5)
        path.write_bytes(draft.read_bytes())

    write([9, 1, 5])
    show(path, "path=/frames&pick=,1:2,1:2&follow=true")
    for numbers in ([2, 8, 5, 4], [7, 3, 1, 6], [], [4, 2]):  # longer, as long, empty and shorter
        write(numbers)
        if numbers:
            wait_for_frame(page, f"[{len(numbers) - 1}, ", numbers[-1])
            wait_for_profile(page, numbers)
        else:
            page.until(lambda: "no elements" in page("#message").text and not page("#profile").is_displayed())


def arrive(path, numbers):
    sw.save(draft := path.with_name("draft"), "frames", np.array([frame(number) for number in numbers]), overwrite=True)
    draft.replace(path)


def test_a_file_of_a_pattern_that_arrives_late(page, show, tmp_path):
    for number, numbers in {1: [5], 3: [1], 4: [3]}.items():
        arrive(tmp_path / f"run_{number}.h5", numbers)
    show(tmp_path / "run_*.h5", "path=/frames&pick=,1:2,1:2&follow=true")
    wait_for_profile(page, [5, 1, 3])
    arrive(tmp_path / "run_2.h5", [9])
    wait_for_profile(page, [5, 9, 1, 3])
    wait_for_frame(page, "[3] in run_4.h5", 3)


def test_the_sources_of_a_virtual_dataset_arrive_out_of_order(page, show, path):
    layout = h5py.VirtualLayout((3, 4, 5), "i4")
    for number in range(3):
        layout[number : number + 1] = h5py.VirtualSource(f"part_{number}.h5", "frames", (1, 4, 5))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("frames", layout)
    arrive(path.with_name("part_0.h5"), [4])
    show(path, "path=/frames&pick=,1:2,1:2&follow=true")
    wait_for_frame(page, "[0, ", 4)
    arrive(path.with_name("part_2.h5"), [2])
    wait_for_frame(page, "[2, ", 2)
    arrive(path.with_name("part_1.h5"), [8])
    wait_for_profile(page, [4, 8, 2])
