"""A model for each of the API's answers. Their fields are public: one may be added, with a default, and never removed."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from sqlite3 import Row
from typing import Self

from pydantic import BaseModel, ConfigDict
from pydantic.json_schema import JsonSchemaValue


@cache
def _field_docstrings(module: str) -> list[tuple[str, str, str]]:
    """Each with the name of its class and of its field."""
    found = []
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.ClassDef):
            for pair in pairwise(node.body):
                match pair:
                    case ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                        found.append((node.name, field, inspect.cleandoc(text)))
    return found


def _describe_fields(schema: JsonSchemaValue, model: type[BaseModel]) -> None:
    """Pydantic's `use_attribute_docstrings` does the same, but reads the source as each command starts."""
    for parent in reversed([each for each in model.__mro__ if issubclass(each, Answer)]):
        for name, field, text in _field_docstrings(parent.__module__):
            if name == parent.__name__ and field in schema["properties"]:
                schema["properties"][field]["description"] = text


class Answer(BaseModel):
    model_config = ConfigDict(
        json_schema_extra=_describe_fields, json_schema_serialization_defaults_required=True, defer_build=True
    )

    @classmethod
    def of(cls, source: "Row | Answer", /, **more: object) -> Self:
        """From those of a row's columns, or of another answer's fields, that it has too."""
        known = dict(zip(source.keys(), source, strict=True)) if isinstance(source, Row) else vars(source)
        return cls.model_validate(known | more)


Counts = dict[str, int]
