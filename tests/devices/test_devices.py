import os
import textwrap
from unittest import mock

import numpy as np
import pytest
from helpers import DEVICES, assert_same, in_use, needs_opencl, raises, run_python, values, write
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise._cli.main import main
from slabwise._devices import registry
from slabwise._devices.device import Device
from slabwise._devices.pool import Pool, rounded_size


@needs_opencl
def test_names(tmp_path):
    assert [str(device) for device in sw.devices()][:3] == ["host", "pinned", "disk"]
    assert sw.device("opencl") is sw.device(" OpenCL:0") is sw.device(sw.device("opencl:0")) in sw.devices()
    with raises(ValueError, "Did you mean 'cuda:0'?"):
        sw.device("cude:0")
    with raises(ValueError, "opencl:99", "The last"):
        sw.device("opencl:99")
    with raises(ValueError, "not a folder"):
        sw.device(f"disk:{tmp_path}/gone")
    with raises(TypeError, "name"):
        sw.device(0)


def test_the_command_lists_them(capsys):
    assert main(["devices"]) == 0
    assert set(DEVICES) <= {line.split()[0] for line in capsys.readouterr().out.splitlines()}


def test_an_absent_device_says_what_to_install_and_pinned_says_that_it_is_not():
    code = """
        import sys
        sys.modules["pyopencl"] = sys.modules["cuda"] = None
        import slabwise as sw
        print(*sw.devices(), sw.device("pinned").page_locked, sw.device("pinned").description)
        for name in ("opencl:0", "cuda:0"):
            try:
                sw.device(name)
            except sw.Error as error:
                print(error)
    """
    present, opencl, cuda = run_python(code).splitlines()
    assert present.startswith("host pinned disk False") and "not page-locked" in present
    assert "slabwise[opencl]" in opencl and "slabwise[cuda]" in cuda


@needs_opencl
def test_pinned_memory_comes_from_an_accelerators_driver():
    assert sw.device("pinned").page_locked and "CUDA" in sw.device("pinned").description
    through_opencl = Device("pinned", sw.device("opencl:0")._driver.pinned_memory(), sw.device)
    assert_same(sw.asarray(values((9, 9)), device=through_opencl).to("opencl:0").numpy(), values((9, 9)))
    through_opencl.trim()
    assert through_opencl.stats().cached == 0


def test_disk_arrays_take_no_descriptor_and_leave_nothing(tmp_path):
    descriptors = len(os.listdir("/dev/fd"))
    with sw.empty(10**8, "u1", device=f"disk:{tmp_path}") as array:
        array[-1] = 7
        assert len(os.listdir("/dev/fd")) == descriptors
        assert str(tmp_path) in read_maps()
    assert str(tmp_path) not in read_maps() and not list(tmp_path.iterdir())


def read_maps():
    with open("/proc/self/maps") as maps:
        return maps.read()


def test_the_disk_serves_a_result_larger_than_memory(path):
    array = write(path, values((1000, 1000)))
    with mock.patch("slabwise._base.machine.memory_bytes", return_value=10**6):
        with raises(MemoryError):
            sw.dataset(path).lazy[...].read()
        assert_same(sw.dataset(path).lazy[...].read(device="disk").numpy(), array)


@pytest.mark.parametrize("is_calculated", [False, True])
def test_reading_to_a_device_stages_only_a_part(opaque, path, is_calculated):
    array = write(path, values((64, 256, 256)), chunks=(1, 256, 256), compression="gzip")
    view, pool = sw.dataset(path).lazy[...], registry.staging_for(opaque)._pool
    pool.peak = before = pool.usage()[0]
    with sw.config(memory="4MB"):
        result = (view + 0 if is_calculated else view).read(device=opaque)
    assert 0 < pool.peak - before < 4e6
    assert_same(result.numpy(), array)


class Driver:
    def __init__(self, capacity):
        self.left = capacity

    def allocate(self, nbytes):
        if nbytes > self.left:
            raise MemoryError
        self.left -= nbytes
        return nbytes

    def free(self, memory):
        self.left += memory


def test_rounding_wastes_little():
    assert all(size <= rounded_size(size) < size * 1.25 for size in np.geomspace(2000, 1e12, 5000).astype(int).tolist())


def test_a_full_driver_is_trimmed_and_asked_again():
    pool = Pool("tiny", Driver(10**7), most_cached_bytes=2**30, fence=mock.Mock)
    pool.give_back(pool.take(6 * 10**6), needs_fence=False)
    assert pool.take(9_990_000).size >= 9_990_000
    assert pool.take(100).size == 256  # from a page far smaller than usual
    with raises(MemoryError, "tiny", "in use"):
        pool.take(10**6)


def test_exported_memory_is_reused_only_after_a_fence():
    fence = mock.Mock()
    pool = Pool("tiny", Driver(10**8), most_cached_bytes=2**30, fence=fence)
    block = pool.take(10**6)
    pool.give_back(block, needs_fence=True)
    fence.assert_not_called()
    assert pool.take(10**6, may_fence=False) != block
    fence.assert_not_called()
    assert pool.take(10**6) == block
    assert fence.mock_calls == [mock.call(), mock.call().wait()]


def test_a_fence_is_set_while_another_thread_allocates():
    pool = Pool("tiny", Driver(10**8), most_cached_bytes=2**30, fence=mock.Mock)
    block = pool.take(10**6)
    with pool.lock:
        pool.give_back(block, needs_fence=True)
        pool.fence_returned()
    assert pool.take(10**6, may_fence=False) == block and pool.peak == block.size


def test_blocks_stay_out_of_use_until_a_fence_can_be_set():
    fence = mock.Mock(side_effect=[None, RuntimeError, mock.Mock()])
    pool = Pool("tiny", Driver(10**8), most_cached_bytes=2**30, fence=fence)
    block = pool.take(10**6)
    pool.give_back(block, needs_fence=True)
    assert pool.take(10**6) != block
    with pytest.raises(RuntimeError):
        pool.take(10**6)
    assert pool.take(10**6) == block


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3000) | st.integers(0, 3 * 10**6)), max_size=80))
def test_live_blocks_never_overlap(steps):
    driver, live = Driver(10**9), []
    pool = Pool("tiny", driver, most_cached_bytes=4 * 10**6, fence=mock.Mock)
    for choice, size in steps:
        if choice == 0:
            pool.trim()
        elif choice < 18 and live:
            pool.give_back(live.pop(choice % len(live)), needs_fence=choice % 3 == 0)
        else:
            new = pool.take(size)
            assert new.size >= size and new.offset + new.size <= new.page.memory
            assert not any(
                b.page is new.page and b.offset < new.offset + new.size and new.offset < b.offset + b.size for b in live
            )
            live.append(new)
    for block in live:
        pool.give_back(block, needs_fence=False)
    pool.trim()
    assert (pool.usage(), driver.left) == ((0, 0), 10**9)


@pytest.mark.parametrize("name", DEVICES[3:])
def test_an_accelerator_raises_after_fork(name, cuda_driver, path):
    write(path, np.arange(9), compression="gzip")
    code = """
        import os, signal, sys, slabwise as sw
        array = sw.asarray([1, 2], device=sys.argv[1])
        compiling = lambda: sw.dataset(sys.argv[2]).lazy[...].explain(device=array.device, decode="device")
        if os.fork() == 0:
            signal.alarm(30)
            for use in (lambda: array[0], lambda: sw.empty(1, "u1", device=sys.argv[1]), array.device.trim, compiling):
                try:
                    use()
                except sw.Error as error:
                    print("spawn" in str(error), end=" ")
            print(repr(array)[:15], sw.asarray([3])[0], sys.argv[1] in map(str, sw.devices()))
            del array
            sys.exit()
        print(os.wait()[1], array[1])
    """
    env = {} if cuda_driver == "real" else {"LD_LIBRARY_PATH": str(cuda_driver.parent)}
    assert run_python(code, name, path, env=env).splitlines() == ["True " * 4 + "<slabwise.Array 3 False", "0 2"]


def test_a_parent_and_its_child_never_reuse_each_others_disk_memory():
    kept, dropped = sw.asarray([1] * 9, device="disk"), sw.asarray([2] * 9, device="disk")
    ready, go = os.pipe()
    if (child := os.fork()) == 0:
        kept.close()
        mine = sw.asarray([3] * 9, device="disk")
        os.read(ready, 1)
        os._exit(int((mine[0], dropped[0]) != (3, 2)))
    dropped.close()
    new = [sw.asarray([4] * 9, device="disk") for _ in range(3)]
    os.write(go, b".")
    assert (os.waitpid(child, 0)[1], kept[0], [array[0] for array in new]) == (0, 1, [4, 4, 4])


def test_an_array_revived_by_a_finalizer_is_closed(opaque):
    revived = []

    class Cycle:
        def __del__(self):
            revived.append(self.array)

    cycle = Cycle()
    cycle.self, cycle.array = cycle, sw.empty(5, "u1", device=opaque)
    del cycle
    in_use(opaque)
    with raises(ValueError, "closed"):
        revived[0][0]


def test_another_package_adds_a_device(tmp_path):
    (tmp_path / "tiny_fpga-1.0.dist-info").mkdir()
    (tmp_path / "tiny_fpga-1.0.dist-info" / "METADATA").write_text("Name: tiny-fpga\nVersion: 1.0\n")
    (tmp_path / "tiny_fpga-1.0.dist-info" / "entry_points.txt").write_text(
        "[slabwise.devices]\nfpga = tiny_fpga\nold = os\n"
    )
    (tmp_path / "tiny_fpga.py").write_text(
        textwrap.dedent("""
            PROTOCOL = 1
            class Board:
                description = "a tiny FPGA"
                allocate = staticmethod(bytearray)
                def free(self, memory): pass
                def copy_in(self, target, source, width, count):
                    for row in range(count):
                        to, of = target.offset + row * target.pitch, source.offset + row * source.pitch
                        memoryview(target.memory)[to : to + width] = memoryview(source.memory)[of : of + width]
                copy_out = copy_within = copy_in
                def event(self): return self
                def wait(self): pass
            def drivers(): return [Board()]
        """)
    )
    write(tmp_path / "a.h5", np.arange(12).reshape(3, 4))
    code = """
        import sys, warnings, numpy, slabwise as sw
        with warnings.catch_warnings(record=True) as caught:
            print(sw.devices()[-1], "protocol" in str(caught[0].message))
        array = sw.dataset(sys.argv[1]).lazy[...].read(device="fpga")
        array[0] = array[2]
        print(array[::2, ::-2].numpy().tolist(), array.device.stats().bytes_to_host, end=" ")
        print(numpy.from_dlpack(array, device="cpu").sum())
    """
    printed = run_python(code, tmp_path / "a.h5", env={"PYTHONPATH": str(tmp_path)})
    assert printed.splitlines() == ["fpga:0 True", "[[11, 9], [11, 9]] 32 98"]
