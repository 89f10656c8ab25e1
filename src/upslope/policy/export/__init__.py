"""The whole policy, from raw observation to legal action, for programs that have no Python."""

import importlib.util
import os
from pathlib import Path

from upslope.errors import UpslopeError
from upslope.nn.layers import stored_kind
from upslope.policy.export import c_header
from upslope.policy.export.exported import Exported, Footprint
from upslope.storage import files

# How our own exports begin. An ONNX file opens with its IR version, in two bytes, and then its producer's name.
SIGNATURES = {".h": (0, c_header.SIGNATURE.encode()), ".onnx": (2, b"\x12\x07upslope")}


def export(policy: Exported, path: str | os.PathLike[str]) -> Footprint | None:
    """Write ONNX or a C header, by the suffix. It replaces an earlier export, and no other file."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in SIGNATURES:
        raise UpslopeError(f"Cannot export to {path}: the name must end in .onnx, or in .h for a C header.")
    file, suffix = Path(path).expanduser(), Path(path).suffix.lower()
    for layer in policy.network:
        if stored_kind(layer) is None:
            raise UpslopeError(
                f"This policy's {layer.role} is your own code, which cannot be exported. Train with the default "
                f"networks, or run the policy in Python with upslope.load(path, like=agent)."
            )
    _require_free(file, *SIGNATURES[suffix])
    text, footprint = c_header.source(policy, file.stem) if suffix == ".h" else ("", None)
    content = text.encode("ascii") if footprint else _onnx(policy)
    with files.replacing(file) as temporary:
        temporary.write_bytes(content)
    return footprint


def _onnx(policy: Exported) -> bytes:
    if importlib.util.find_spec("onnx") is None:
        raise UpslopeError("Exporting to ONNX needs the onnx package: pip install 'upslope[onnx]'")
    from upslope.policy.export.onnx_model import model

    return model(policy).SerializeToString()


def _require_free(file: Path, offset: int, signature: bytes) -> None:
    if not os.path.isfile(file):
        return
    try:
        with file.open("rb") as opened:
            start = opened.read(offset + len(signature))
    except OSError as error:
        raise UpslopeError(f"Could not write {file}: {error}") from error
    if start and start[offset:] != signature:
        raise UpslopeError(f"{file} exists, and is not an earlier export. Remove it, or choose another name.")
