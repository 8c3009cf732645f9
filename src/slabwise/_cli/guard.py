"""A command's work runs in a child process, so that a hang or a crash of libhdf5 still ends in a message.

The parent reads no data and starts no thread, so it can fork at any time.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from slabwise._formats.hdf5.watch import Task, Watch

Receive: TypeAlias = Callable[[bytes, list[int]], None]  # a message from the child, and descriptors sent with it
IS_POSSIBLE = sys.platform == "linux"
_PATIENCE_S = 5.0  # of one thread's processor time, which waiting and being suspended do not use up
_WRITING_PATIENCE_S = 60.0  # closing a dataset compresses the chunks that libhdf5 has held back
_SLOWEST_BYTES_PER_S = 2**20  # a large chunk or group takes long to work through after its last byte is read
_LOOK_EVERY_S = 0.2
_STOPS = (signal.SIGINT, signal.SIGTERM)
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
_PR_SET_PDEATHSIG = 1


class Guard:
    """After `fork`, the child goes on with the work and the parent calls `wait`. Each has one end of `channel`."""

    channel: socket.socket

    def __init__(self, file: str) -> None:
        self._file = file
        self._refused: dict[Task, str] = {}  # no later child tries these again

    def fork(self) -> int:
        """The child's process id, or 0 in the child."""
        self._watch, parent = Watch(self._refused), os.getpid()
        parents_end, childs_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an inherited SIG_IGN would discard the child's status
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)  # until each side has its handlers
        self._child = os.fork()
        self.channel, unused = (parents_end, childs_end) if self._child else (childs_end, parents_end)
        unused.close()
        if not self._child:
            os.dup(self.channel.fileno())  # never closed, so that the channel's end tells of this process's end
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() != parent:
                os._exit(1)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, _interrupting_once_a_second())
            self._watch.start()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        return self._child

    def wait(self, *, receive: Receive = lambda *_: None, tidy: Callable[[], None] = lambda: None) -> str:
        """Why the child failed. If it exits, or is told to stop, this process ends in the same way."""
        stops: list[int] = []

        def pass_on(number: int, _: Any) -> None:
            stops.append(number)
            os.kill(self._child, number)

        handlers = {number: signal.getsignal(number) for number in _STOPS}
        for number, handler in handlers.items():
            if handler != signal.SIG_IGN:
                signal.signal(number, pass_on)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        with self.channel:
            stuck = self._follow(receive)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        status = os.waitstatus_to_exitcode(os.waitpid(self._child, 0)[1])
        if status >= 0:
            os._exit(status)  # the child has done all that Python does at exit
        tidy()
        if stops or -status in (*_STOPS, signal.SIGHUP, signal.SIGQUIT):
            _stop_as(stops[0] if stops else -status)
        return self._explain(-status, stuck)

    def _follow(self, receive: Receive) -> int | None:
        """Until the child has ended. Gives the thread for which it was killed, if it was."""
        stall, stuck, next_look = _Stall(self._child, self._watch), None, time.monotonic() + _LOOK_EVERY_S
        poll = select.poll()
        poll.register(self.channel, select.POLLIN)
        while True:
            if poll.poll(_LOOK_EVERY_S * 1000):
                message, descriptors, _, _ = socket.recv_fds(self.channel, 64, 1)
                if not message:
                    return stuck
                receive(message, descriptors)
            if stuck is None and time.monotonic() >= next_look:
                next_look = time.monotonic() + _LOOK_EVERY_S
                if stuck := stall.stuck_thread():
                    os.kill(self._child, signal.SIGKILL)

    def _explain(self, number: int, stuck: int | None) -> str:
        if not stuck and number not in _FAULTS:
            hint = " Is memory short?" if number == signal.SIGKILL else ""
            return f"{self._file}: the work was ended from outside ({signal.strsignal(number)}).{hint}"
        tasks = self._watch.tasks()
        suspects = [task for thread, task in tasks.items() if stuck in (thread, None)]
        outcome = "hung" if stuck else f"crashed ({signal.strsignal(number)})"
        if len(suspects) != 1:
            return f"{self._file}: the work on it {outcome}. A file that it uses is probably damaged."
        (task,) = suspects
        self._refused[task] = f"{task.label.decode(errors='replace')} is probably damaged: libhdf5 {outcome} on it."
        return self._refused[task]


class _Stall:
    """The processor time that the child's threads have used since libhdf5 last gave a sign of life."""

    def __init__(self, process: int, watch: Watch) -> None:
        self._process, self._watch = process, watch
        self._pulse: int | None = None
        self._starts: dict[int, tuple[list[str], float]] = {}  # a thread's reads and writes, and its time by then

    def stuck_thread(self) -> int | None:
        pulse = self._watch.pulse
        if pulse is None or pulse != self._pulse:
            self._pulse, self._starts = pulse, {}
            return None
        extra_s = self._watch.bytes_at_hand / _SLOWEST_BYTES_PER_S
        # Each read is a task. Outside one, only the main thread uses libhdf5, to write.
        patience = {self._process: _WRITING_PATIENCE_S} | dict.fromkeys(self._watch.tasks(), _PATIENCE_S)
        for thread, patience_s in patience.items():
            fields = self._report(thread, "stat").rpartition(")")[2].split()
            if not fields:
                continue
            used_s = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            moved = self._report(thread, "io").splitlines()[:2]  # shows progress in files that libhdf5 opened itself
            if thread not in self._starts or self._starts[thread][0] != moved:
                self._starts[thread] = moved, used_s
            elif used_s - self._starts[thread][1] > patience_s + extra_s and self._watch.pulse == pulse:
                return thread
        return None

    def _report(self, thread: int, name: str) -> str:
        with contextlib.suppress(OSError):  # the thread has ended, or this kernel keeps no such report
            return Path(f"/proc/{self._process}/task/{thread}/{name}").read_text(errors="replace")
        return ""


def _interrupting_once_a_second() -> Callable[[int, Any], None]:
    """Ctrl-C comes twice, from the terminal and through the parent. The second must not cut the tidying short."""
    deaf_until = 0.0

    def interrupt(_number: int, _frame: Any) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + 1
            raise KeyboardInterrupt

    return interrupt


def _stop_as(number: int) -> NoReturn:
    signal.raise_signal(number)
    os._exit(128 + number)  # this process ignores that signal
