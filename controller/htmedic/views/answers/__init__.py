"""A model for each of the API's answers. Their fields are public: one may be added, with a default, and never removed."""

from sqlite3 import Row
from typing import Self

from pydantic import BaseModel, ConfigDict


class Answer(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, json_schema_serialization_defaults_required=True, defer_build=True
    )

    @classmethod
    def of(cls, source: "Row | Answer", /, **more: object) -> Self:
        """From those of a row's columns, or of another answer's fields, that it has too."""
        known = dict(zip(source.keys(), source, strict=True)) if isinstance(source, Row) else vars(source)
        return cls.model_validate(known | more)


Counts = dict[str, int]
