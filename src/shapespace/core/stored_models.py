"""Models that are stored as JSON, under keys that do not depend on Python identifiers."""

from pydantic import BaseModel, ConfigDict, Field


def stored_as(key: str) -> object:
    """Return the annotation that fixes a field's JSON ``key``."""
    return Field(alias=key)


class StoredModel(BaseModel):
    """An immutable record. Annotate every field with `stored_as`."""

    model_config = ConfigDict(
        frozen=True, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )
