"""Filming an evaluation episode. Pictures go to the file one at a time, so memory does not grow with its length."""

import importlib.util
import math
import os
import subprocess
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from upslope.common.arrays import NumpyArray
from upslope.errors import UpslopeError
from upslope.storage.files import replacing

FASTEST_GIF = 50  # pictures a second; browsers slow down any that are faster

type Writer = Generator[None, NumpyArray | None]
"""It is sent pictures and then None. One that is closed before that leaves no file."""


def checked_path(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() not in WRITERS:
        raise UpslopeError(f"A video's name must end in .gif or .mp4, which {path} does not.")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise UpslopeError("An .mp4 needs a package that is missing: pip install imageio-ffmpeg. A .gif needs none.")
    return path


@contextmanager
def filming(path: Path, rate: float) -> Iterator[Callable[[Any], None]]:
    """A function that takes what `render` returned, `rate` times for each second of the video."""
    shapes: set[tuple[int, ...]] = set()

    def add(rendered: Any) -> None:
        picture = np.asarray(rendered)
        shapes.add(picture.shape)
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] not in (3, 4) or len(shapes) > 1:
            raise UpslopeError(
                "For a video, render() must return images of one size, as bytes of shape [height, width, 3]. "
                "Most environments do so when built with render_mode='rgb_array'."
            )
        writer.send(np.ascontiguousarray(picture[..., :3]))

    with closing(WRITERS[path.suffix.lower()](path, rate)) as writer:
        next(writer)
        yield add
        with suppress(StopIteration):
            writer.send(None)


def _gif(path: Path, rate: float) -> Writer:
    from PIL import GifImagePlugin, Image

    stride = math.ceil(rate / FASTEST_GIF)
    count = 0
    with replacing(path) as temporary, temporary.open("wb") as file:
        while (picture := (yield)) is not None:
            if count % stride == 0:
                image = Image.fromarray(picture).quantize(method=Image.Quantize.FASTOCTREE)
                if not count:
                    file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
                # A GIF counts in hundredths of a second. Rounding the clock, not each delay, keeps the speed true.
                delay = round(100 * (count + stride) / rate) - round(100 * count / rate)
                pieces = GifImagePlugin.getdata(image, duration=10 * delay, include_color_table=True)
                file.writelines(pieces)
                pieces.clear()  # Pillow's list would otherwise wait for the garbage collector
            count += 1
        file.write(b";")


def _mp4(path: Path, rate: float) -> Writer:
    import imageio_ffmpeg

    with replacing(path) as temporary:
        temporary.touch()  # a folder that cannot be written fails here, with a clear message
        picture = yield
        assert picture is not None
        # The package's own writer forks, which is unsafe beside JAX, and does not notice when ffmpeg fails.
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-f", "rawvideo", "-pix_fmt", "rgb24"]
        command += ["-s", f"{picture.shape[1]}x{picture.shape[0]}", "-r", str(rate), "-i", "-"]
        command += ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"]  # players need even sides
        with subprocess.Popen([*command, "-f", "mp4", temporary.absolute()], stdin=subprocess.PIPE) as encoder:
            assert encoder.stdin
            while picture is not None:
                encoder.stdin.write(picture.tobytes())
                picture = yield
        if encoder.returncode:
            raise OSError(f"ffmpeg failed with status {encoder.returncode}")


WRITERS = {".gif": _gif, ".mp4": _mp4}
