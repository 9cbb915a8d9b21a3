"""Protobuf message classes from a table of fields, so that no framework and no generated code is needed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Table = Mapping[str, Mapping[str, tuple[int, str]]]
"""Message name -> field name -> (number, "[repeated|packed|map|oneof] type"). A map's keys are strings."""

_Field = descriptor_pb2.FieldDescriptorProto


def message_classes(
    package: str, syntax: str, table: Table, enums: Mapping[str, tuple[str, ...]] | None = None
) -> dict[str, Any]:
    """The classes by name. They have a pool of their own, so they never clash with the real framework's."""
    enums = enums or {}
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax=syntax)

    def set_type(field: Any, kind: str) -> None:
        if kind in table:
            field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
        elif kind in enums:
            field.type, field.type_name = _Field.TYPE_ENUM, f".{package}.{kind}Scope.{kind}"
        else:
            field.type = getattr(_Field, f"TYPE_{kind.upper()}")

    for name, values in enums.items():
        # The names of an enum's values live in the scope around it, and two enums may share one.
        enum = file.message_type.add(name=f"{name}Scope").enum_type.add(name=name)
        for number, value in enumerate(values):
            enum.value.add(name=value, number=number)

    for name, fields in table.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declaration) in fields.items():
            modifier, _, kind = declaration.rpartition(" ")
            label = _Field.LABEL_OPTIONAL if modifier in ("", "oneof") else _Field.LABEL_REPEATED
            field = message.field.add(name=field_name, number=number, label=label)
            if modifier == "map":
                entry = message.nested_type.add(name=f"{field_name.title().replace('_', '')}Entry")
                entry.options.map_entry = True
                set_type(entry.field.add(name="key", number=1, label=_Field.LABEL_OPTIONAL), "string")
                set_type(entry.field.add(name="value", number=2, label=_Field.LABEL_OPTIONAL), kind)
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{name}.{entry.name}"
                continue
            set_type(field, kind)
            if modifier == "packed":
                field.options.packed = True
            elif modifier == "oneof":
                if not message.oneof_decl:
                    message.oneof_decl.add(name="value")
                field.oneof_index = 0

    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in table}
