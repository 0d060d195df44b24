"""Which files are the user's, with each system's way of writing paths."""

import os
import statistics
import sys
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pytest

from batchify._tracing import origins

STANDARD = origins._STANDARD
SYSTEMS = {
    PureWindowsPath: (
        r"C:\Python\Lib\os.py",
        r"C:\Python\Lib\site-packages\numpy\_.py",
    ),
    PurePosixPath: (
        "/my-packages/lib/os.py",
        "/my-packages/lib/site-packages/numpy/_.py",
    ),
}


@pytest.mark.parametrize(
    ("system", "file", "library"),
    [
        (PureWindowsPath, r"C:\Python\Lib\json\decoder.py", STANDARD),
        (PureWindowsPath, r"c:\python\lib\functools.py", STANDARD),
        (PureWindowsPath, "C:/Python/lib/site-packages/numpy/lib/a.py", "numpy"),
        (PureWindowsPath, r"C:\Python\Lib\Site-Packages\filters\a.py", None),
        (PureWindowsPath, r"C:\Python\Library\a.py", None),
        (PureWindowsPath, r"D:\Python\Lib\a.py", None),
        (PurePosixPath, "/my-packages/lib/functools.py", STANDARD),
        (PurePosixPath, "/my-packages/Lib/functools.py", None),
        (PurePosixPath, "/my-packages/lib/site-packages/numpy/a.py", "numpy"),
        (PurePosixPath, "/my-packages/lib/site-packages/numpy_tools/a.py", None),
        (PurePosixPath, "<frozen abc>", STANDARD),
        (PurePosixPath, "<stdin>", None),
    ],
)
def test_the_library_of_a_file(monkeypatch, system, file, library):
    with monkeypatch.context() as patch:
        patch.setattr(origins, "PurePath", system)
        for module, own in zip((os, np), SYSTEMS[system], strict=True):
            patch.setattr(module, "__file__", own)
        for real in ("batchify", "scipy"):  # Their paths may be another system's.
            patch.setitem(sys.modules, real, None)
        found = origins._library_of.__wrapped__(file)
    assert found == library


def test_an_error_inside_a_library_is_placed_at_the_users_call():
    with pytest.raises(statistics.StatisticsError) as caught:
        statistics.mean([])
    assert origins.source_of(caught.value).file == __file__
