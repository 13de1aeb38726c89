"""The types that msgspec leaves to pydantic. Imported only for a tool that has one."""

from typing import Any

from pydantic import PydanticSchemaGenerationError, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict as TypedDict

from agentloop.tools.validation import Mismatch, Validator

# Enough for the model to see what it did wrong. A long list can have an error in every item.
MAX_ERRORS = 10


class _WithoutFieldTitles(GenerateJsonSchema):
    """A title only repeats its field's name, in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _complaint(error: ValidationError) -> str:
    """In the manner of msgspec's."""
    said = []
    for each in error.errors(include_url=False, include_input=False)[:MAX_ERRORS]:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in each["loc"])
        said.append(f"{each['msg']} - at `${path}`" if path else each["msg"])
    more = error.error_count() - len(said)
    return "; ".join(said) + (f"; and {more} more" if more else "")


def validator_for(annotation: Any) -> Validator:
    try:
        adapter = TypeAdapter(annotation)
        schema = adapter.json_schema(schema_generator=_WithoutFieldTitles)
    except PydanticSchemaGenerationError as error:
        # The rest of pydantic's message advises settings that would not help here.
        raise TypeError(
            f"{error.message.partition('. Set ')[0]}. Bind a value that is not JSON with functools.partial, "
            "and constrain a Struct or an attrs class with msgspec.Meta."
        ) from error
    except PydanticUserError as error:
        raise TypeError(error.message) from error

    def decode(data: bytes) -> Any:
        try:
            return adapter.validate_json(data)
        except ValidationError as error:
            raise Mismatch(_complaint(error)) from None

    return Validator(schema, decode)
