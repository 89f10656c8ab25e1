"""Pickling a user's classes, wherever they are written, so that a worker can rebuild them."""

import dataclasses
import io
import sys
import types
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import equinox as eqx

NAMED_FILE_PREFIX = "upslope_user_"  # how `import_file` begins the names of its modules


class Pickled(NamedTuple):
    data: bytes
    named_files: list[Path]  # those given as `file.py:name`, which have to be imported before it is loaded


def dumps(value: Any) -> Pickled:
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return Pickled(file.getvalue(), sorted(pickler.named_files))


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.named_files: set[Path] = set()

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if not isinstance(obj, type | types.FunctionType):
            return reduced
        if reduced is NotImplemented:  # it goes by name
            if (obj.__module__ or "").startswith(NAMED_FILE_PREFIX):
                self.named_files.add(Path(str(sys.modules[obj.__module__].__file__)))
        elif isinstance(obj, type) and issubclass(obj, eqx.Module):
            # cloudpickle makes an empty class and then fills it in, but Equinox reads the fields as a class is made.
            make, (metaclass, name, bases, body, *tracking), *state = reduced
            return make, (metaclass, name, bases, _BodyWithFields(body, obj), *tracking), *state
        return reduced


class _BodyWithFields(NamedTuple):
    """Is unpickled as `body`, with the fields of `kind` declared in it."""

    body: dict[str, Any]
    kind: type[eqx.Module]

    def __reduce__(self) -> tuple[Any, ...]:
        static = {field.name: field.metadata.get("static", False) for field in dataclasses.fields(self.kind)}
        return _with_fields, (self.body, static)


def _with_fields(body: dict[str, Any], static: dict[str, bool]) -> dict[str, Any]:
    fields = {name: eqx.field(static=is_static, kw_only=True) for name, is_static in static.items()}
    return body | fields | {"__annotations__": dict.fromkeys(fields, object)}
