"""Arguments, exit statuses and error messages."""

from __future__ import annotations

import argparse
import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import slabwise
from slabwise import _system
from slabwise._base.errors import Error
from slabwise._cli import copying, devices, listing, slicing, viewing
from slabwise._cli.terminal import complain
from slabwise._formats.pictures import COLOUR_MAPS
from slabwise._selection.text import parse_index

_FAILED, _WRONG_CALL, _INTERRUPTED = 1, 2, 130
_FILE_HELP = "the path or URL of a file, or a quoted pattern"
_SKIP_HELP = "leave out what the output cannot hold, instead of refusing"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.endswith("required: OUT"):  # the user more likely left out PATH
            message = "it takes FILE PATH OUT. To copy the whole file, give / as the PATH"
        sentence = message if message.endswith((".", "?")) else f"{message}."
        self.exit(_WRONG_CALL, f"{self.prog}: {sentence} See '{self.prog} --help'.\n")


def _argument(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def parse_or_refuse(text: str) -> Any:
        try:
            return parse(text)
        except Error as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_or_refuse


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _output(text: str) -> Path:
    if Path(text).suffix.lower() not in slicing.SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in {', '.join(slicing.SUFFIXES)}")
    return _path(text)


def _demo(**options: Any) -> None:
    from slabwise._cli import demo  # it imports h5py, which would slow the start of other commands

    demo.run(**options)


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="slabwise", description="Slice arrays in HDF5, Zarr and other files, fast and in bounded memory."
    )
    parser.add_argument("--version", action="version", version=f"slabwise {slabwise.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str, *, file: bool = True, index: bool = False) -> _Parser:
        sub = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        sub.set_defaults(run=run)
        if file:
            sub.add_argument("file", metavar="FILE", help=_FILE_HELP)
            sub.add_argument("path", metavar="PATH", nargs="?", help="a name inside the file")
        if index:
            sub.add_argument(
                "index",
                metavar="INDEX",
                nargs="?",
                type=_argument(parse_index),
                help='as in NumPy: "0,:,:,0" or "[-1, ...]"; default: all',
            )
        return sub

    sub = command("demo", _demo, "make a small detector scan, slice it, and print the timings", file=False)
    sub.add_argument("folder", metavar="FOLDER", nargs="?", type=_path, help="keep the scan here")
    sub = command("ls", listing.run, "list the tree, with shapes, dtypes, chunks and filters")
    sub.add_argument("--attrs", action="store_true", help="show the attributes too")
    sub.add_argument("--json", action="store_true", help="print JSON")
    sub = command("slice", slicing.run_slice, "print a slice, or write it to a file", index=True)
    sub.add_argument("-o", "--output", metavar="OUT", type=_output, help=f"write {', '.join(slicing.SUFFIXES)}")
    sub.add_argument("--overwrite", action="store_true", help="replace an array of that name in an HDF5 or Zarr output")
    sub.add_argument("--skip-unsupported", action="store_true", help=_SKIP_HELP)
    sub.add_argument("--unpack", action="store_true", help="give physical values, as --reduce always does")
    sub.add_argument(
        "--reduce",
        type=_argument(slicing.parse_reduction),
        help=f"{', '.join(slicing.REDUCTIONS)}, or a percentile such as p95",
    )
    sub.add_argument(
        "--axis", type=_argument(slicing.parse_axes), help="axes of the slice, such as 0 or 1,2; default: all"
    )
    sub.add_argument("--skipna", action="store_true", help="ignore NaN in the reduction")
    sub.add_argument(
        "--range",
        dest="limits",
        metavar="LOW,HIGH",
        type=_argument(slicing.parse_range),
        help="the values at the ends of a picture's scale",
    )
    sub.add_argument("--log", action="store_true", help="give a picture a logarithmic scale")
    sub.add_argument(
        "--cmap", type=_argument(slicing.parse_colours), help=f"a picture's colours: {', '.join(COLOUR_MAPS)}"
    )
    sub = command("view", viewing.run, "explore a file in the browser", file=False)
    sub.add_argument("file", metavar="FILE", help="a file, a folder or a quoted pattern")
    sub.add_argument("--port", type=_argument(viewing.parse_port), help="0 picks a free one")
    sub.add_argument("--no-browser", action="store_true", help="only print the address")
    sub = command(
        "copy", copying.run, "copy an array, a group or a file to HDF5 or Zarr, or list its chunks", file=False
    )
    sub.add_argument("file", metavar="FILE", help=_FILE_HELP)
    sub.add_argument("path", metavar="PATH", help="a name inside the file; / for all of it")
    sub.add_argument("output", metavar="OUT", help="an HDF5, .npz or .safetensors file, a .zarr store or a .json set")
    sub.add_argument("output_path", metavar="OUT_PATH", nargs="?", help="the name there; by default PATH")
    sub.add_argument("--chunks", type=_argument(copying.parse_chunks), help="such as 1,64,64; by default the source's")
    sub.add_argument("--shards", type=_argument(copying.parse_chunks), help="for Zarr: the shape that each file holds")
    sub.add_argument(
        "--compression",
        default="keep",
        type=_argument(copying.parse_method),
        help="gzip, zstd, lz4, bitshuffle-lz4, NAME:LEVEL or none",
    )
    sub.add_argument("--pyramid", action="store_true", help="write an OME-Zarr image, with smaller copies of the array")
    sub.add_argument("--labels", action="store_true", help="make a pyramid that picks values, and never averages them")
    sub.add_argument("--virtual", action="store_true", help="store where the values lie, as a .json output always does")
    sub.add_argument("--overwrite", action="store_true", help="replace arrays that exist")
    sub.add_argument("--skip-unsupported", action="store_true", help=_SKIP_HELP)
    sub = command("explain", slicing.run_explain, "show what reading a slice would cost", index=True)
    sub.add_argument("--json", action="store_true", help="print JSON")
    command("devices", devices.run, "list the devices, and what to install for others", file=False)
    return parser, dict(commands.choices)


def _refuse_expanded_pattern(parser: _Parser, words: list[str]) -> None:
    """Catch an unquoted pattern: the second word is a file with the same suffix, and no name inside the first."""
    if len(words) == 2 and all(map(os.path.isfile, words)) and Path(words[0]).suffix == Path(words[1]).suffix:
        with suppress(Error), slabwise.open(words[0]) as file:
            if words[1] not in file:
                pattern = Path(words[0]).with_stem("*")
                parser.error(f'{words[1]} is a second file. For many, put a pattern in quotes, as in "{pattern}"')


def _parse(arguments: Sequence[str]) -> dict[str, Any]:
    # argparse takes "-1,..." for an option, but never a word with a space in it.
    words = [f" {word}" if re.match(r"-\.?[0-9]", word) else word for word in arguments]
    parser, commands = _parsers()
    if not words or words[0] not in commands:
        return vars(parser.parse_args(words))
    parser = commands[words[0]]  # only a parser without subcommands lets options stand between positionals
    if words[0] != "copy" or len(words) > 3:  # `copy FILE OUT` is told that it lacks its PATH
        _refuse_expanded_pattern(parser, words[1:3])
    options = vars(parser.parse_intermixed_args(words[1:]))
    if (options.get("axis") or options.get("skipna")) and not options["reduce"]:
        parser.error("--axis and --skipna go with --reduce")
    if options.get("limits") or options.get("log") or options.get("cmap"):
        if not options["output"] or options["output"].suffix.lower() != ".png":
            parser.error("--range, --log and --cmap go with a .png output")
        if options["log"] and any(limit is not None and limit <= 0 for limit in options["limits"] or ()):
            parser.error("with --log, the limits of --range must be above zero")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:  # run as a program, and not called from Python
        signal.signal(signal.SIGTERM, _terminate)
        gc.freeze()  # collecting the imported modules at exit would take a tenth of a short command's time
    try:
        return _status(partial(options.pop("run"), **options))
    except _Terminated:
        signal.raise_signal(signal.SIGTERM)
        raise


class _Terminated(BaseException):
    """Unwinds the work, so that it removes what it had begun to write."""


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise _Terminated


def _status(work: Callable[[], None]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(str(message))
            work()
        sys.stdout.flush()
    except (Error, OSError, MemoryError) as error:
        if not isinstance(error, OSError) or not _system.is_broken_pipe(error):
            complain(str(error) or "out of memory")
            return _FAILED
        # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        complain("interrupted")
        return _INTERRUPTED
    return 0
