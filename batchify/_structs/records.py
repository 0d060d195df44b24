"""A row of a table: a dict whose entries are also attributes, as in ``row.mass``."""

from collections.abc import Sequence
from typing import Any

from batchify._structs.kinds import Columns, Parts, StructKind, register_foreign


class Record(dict[Any, Any]):
    """An item of a ``recarray``, a ``DataFrame`` or a ``Dataset``.

    A column called ``values`` or ``items`` hides the method of that name.
    """

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if name in self:
            return self[name]
        try:
            return dict.__getattribute__(self, name)
        except AttributeError:
            raise _no_field(self, name) from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self:
            raise _no_field(self, name)
        self[name] = value

    def __missing__(self, key: Any) -> "Record":
        """With columns such as ``("speed", "max")``, ``row["speed"]`` is a row too."""
        below = Record(
            (name[1] if len(name) == 2 else name[1:], value)
            for name, value in dict.items(self)
            if type(name) is tuple and len(name) > 1 and name[0] == key
        )
        if not below:
            raise KeyError(key)
        return below

    def copy(self) -> "Record":
        return Record(dict.items(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (list(dict.items(self)),)


def _no_field(record: Record, name: str) -> AttributeError:
    return AttributeError(
        f"This row has no field {name!r}. Its fields are {', '.join(map(str, record))}."
    )


class _RecordKind(StructKind):
    """A record has the structure of a dict, so either can go where the other can."""

    def class_of(self, obj: Any) -> Any:
        return dict

    def split(self, obj: Any) -> tuple[Parts, Any]:
        return dict(dict.items(obj)), None

    def columns(self, objs: list[Any], keys: Sequence[Any]) -> Columns | None:
        return super().columns([self.split(obj)[0] for obj in objs], keys)

    def build(
        self, cls: Any, keys: Sequence[Any], values: Sequence[Any], extra: Any
    ) -> Any:
        return Record(zip(keys, values, strict=True))


RECORD_KIND = _RecordKind()
register_foreign("batchify", Record.__name__, RECORD_KIND, anywhere=True)
