"""Protocol buffer classes built from short tables, so that no generated code is shipped."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {n: getattr(_Field, f"TYPE_{n.upper()}") for n in ("bytes", "float", "int64", "string")}


def message_classes(messages: dict[str, dict[str, str]]) -> dict[str, Any]:
    """Fields are numbered from 1 in the order given. "[type]" is a repeated field."""
    file = descriptor_pb2.FileDescriptorProto(name="labelmill.proto", syntax="proto2")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number)
            repeated, kind = kind.startswith("["), kind.strip("[]")
            field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
            if kind not in _SCALARS:
                field.type_name = f".{kind}"
            elif repeated and kind in ("float", "int64"):
                field.options.packed = True
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in messages}
