"""The whole policy, from raw observation to legal action, for programs that have no Python."""

import importlib.util
import os
from pathlib import Path

from upslope.errors import UpslopeError
from upslope.nn.layers import LAYERS
from upslope.policy.export import c_header
from upslope.policy.policy import Policy
from upslope.storage import files

# How our own exports begin. An ONNX file opens with its IR version, in two bytes, and then its producer's name.
SIGNATURES = {".h": (0, c_header.SIGNATURE.encode()), ".onnx": (2, b"\x12\x07upslope")}


def export(policy: Policy, path: str | os.PathLike[str], mask_input: bool = False) -> None:
    """Write ONNX or a C header, by the suffix. It replaces an earlier export, and no other file."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in SIGNATURES:
        raise UpslopeError(f"Cannot export to {path}: the name must end in .onnx, or in .h for a C header.")
    file, suffix = Path(path).expanduser(), Path(path).suffix.lower()
    for layer in policy.network:
        if type(layer).__name__ not in LAYERS:
            raise UpslopeError(
                f"This policy's {layer.role} is your own code, which cannot be exported. Train with the default "
                f"networks, or run the policy in Python with upslope.load(path, like=agent)."
            )
    if mask_input and not policy.actions.choices:
        raise UpslopeError("This policy's actions are continuous, so it has no use for a mask input.")
    _require_free(file, *SIGNATURES[suffix])
    needs_mask = mask_input or policy.mask_from == "caller"
    if suffix == ".h":
        content = c_header.source(policy, file.stem, needs_mask).encode("ascii")
    else:
        content = _onnx(policy, needs_mask)
    with files.replacing(file) as temporary:
        temporary.write_bytes(content)


def _onnx(policy: Policy, needs_mask: bool) -> bytes:
    if importlib.util.find_spec("onnx") is None:
        raise UpslopeError("Exporting to ONNX needs the onnx package: pip install 'upslope[onnx]'")
    from upslope.policy.export.onnx_model import model

    return model(policy, needs_mask).SerializeToString()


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
