"""Runs the demo of an installed slabwise, and fails unless the core reads each of its arrays."""

import platform
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import slabwise as sw


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([Path(sysconfig.get_path("scripts"), "slabwise"), "demo", folder], check=True)
        with sw.open(Path(folder, "scan.h5")) as file:
            readers = {name: file[name].lazy[...].explain().reader for name in file}
    if set(readers.values()) != {"native"}:
        sys.exit(f"The demo did not run on the native reader: {readers}")
    if sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled():
        sys.exit("An import has turned the GIL on.")
    print(f"\nPython {platform.python_version()} on {platform.machine()}: the native reader read {', '.join(readers)}.")


if __name__ == "__main__":
    main()
