"""An editable install, which the other tests use, would hide a file that the wheel lacks."""

import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_source_file_in_a_regular_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if name.startswith("upslope/")}
    sources = [
        path.relative_to(ROOT / "src")
        for path in (ROOT / "src/upslope").rglob("*")
        if path.suffix in (".py", ".toml", ".csv", ".typed")
    ]
    assert {path.as_posix() for path in sources} <= shipped
    assert {(path.parent / "__init__.py").as_posix() for path in sources} <= shipped
