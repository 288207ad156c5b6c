"""How a table file was saved."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer


class ReadOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    sep: str | None = Field(default=None, pattern=r"^(\t|\\t|[ !#-~])$")
    """The character between cells. A comma, semicolon, tab or | is found without it."""
    decimal: Literal[".", ","] = "."
    """The decimal mark. By default a point, or in a file with semicolons the one that its numbers show."""
    thousands: str | None = Field(default=None, min_length=1, max_length=1)
    """The character that groups digits, as in 1,234."""
    encoding: str = "utf-8"
    """By default utf-8. Excel may write cp1252 or utf-16."""
    skip: int = Field(default=0, ge=0, le=1_000_000)
    """The number of lines above the header, if mlsel does not find it."""
    sheet: str | int = 0
    """The sheet of a workbook, by name or by position from 0. By default the first visible one."""
    missing: list[str | int | float] = []
    """More words or numbers that mark a gap, such as ["?", -999]."""
    dates: str | None = None
    """The format of dates that have two readings, such as %d/%m/%Y."""

    @model_serializer(mode="wrap")
    def _leave_decimal_unset(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Store no decimal mark unless the user gave one, so that the next file may show its own."""
        stored: dict[str, Any] = serialize(self)
        if "decimal" not in self.model_fields_set:
            stored.pop("decimal", None)
        return stored


@dataclass(frozen=True)
class FileFormat:
    """What a file itself showed of how it was saved. That of a study holds for its model's new rows."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    dates: dict[str, str] = field(default_factory=dict)  # by column, unless written as 2024-01-31
