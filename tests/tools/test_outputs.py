import dataclasses
from typing import Annotated, Literal

import jsonschema
import msgspec
import pytest
from pydantic import BaseModel, Field, RootModel
from support import MODEL, listening

import agentloop

pytestmark = pytest.mark.anyio


@dataclasses.dataclass
class Rating:
    stars: int
    reason: str = ""


class Part(BaseModel):
    count: int = Field(gt=0)
    parts: list["Part"] = []


async def answered(output, *texts):
    script = list(texts)

    async def respond(request, reply):
        await reply.text(script.pop(0) if script[1:] else script[0])

    provider, requests = listening(respond)
    async with agentloop.open_session(provider, model=MODEL) as session:
        return await session.prompt("Answer.", output=output), requests


@pytest.mark.parametrize(
    ("output", "value", "wanted"),
    [
        (Rating, {"stars": 4}, Rating(4)),
        (Part, {"count": 1, "parts": [{"count": 2}]}, Part(count=1, parts=[Part(count=2)])),
        (dict[str, int], {"value": 1}, {"value": 1}),
        (list[Rating], {"value": [{"stars": 4}]}, [Rating(4)]),
        (Rating | Part, {"value": {"count": 1}}, Part(count=1)),
        (Rating | None, {"value": None}, None),
        (RootModel[list[Part]], {"value": []}, RootModel[list[Part]]([])),
        (Literal["yes", "no"], {"value": "no"}, "no"),
        (Annotated[int, Field(gt=0), {"unhashable": True}], {"value": 1}, 1),
    ],
)
async def test_the_root_is_an_object_and_what_fits_it_becomes_an_instance(output, value, wanted):
    result, [request] = await answered(output, msgspec.json.encode(value).decode())
    assert (result.outcome, result.output, request.output_schema["type"]) == ("answered", wanted, "object")
    jsonschema.validate(value, request.output_schema)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff {"stars": "4", "reason": "a ``` b"}\n',
        '```json\r\n{"stars": 4, "reason": "a ``` b"}\r\n```\r\n',
        'Here it is:\n```\n{"stars": 4, "reason": "a ``` b"}\n```\nAnything else?',
        '```json {"stars": 4, "reason": "a ``` b"}```',
    ],
)
async def test_a_code_block_is_read_with_no_second_request(text):
    result, requests = await answered(Rating, text)
    assert (result.output, len(requests)) == (Rating(4, "a ``` b"), 1)


async def test_a_wrapped_value_may_come_bare():
    assert (await answered(list[int], "[1, 2]"))[0].output == [1, 2]
    assert (await answered(str, "Fine."))[0].output == "Fine."


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"count": 1, "parts": [{"count": 0}]}', "$.parts[0].count"),
        ("One, I think.", "one JSON object"),
        ('```\n{"count": 2}\n```\nor\n```\n{"count": 3}\n```', "one JSON object"),
        ("[" * 100_000, "one JSON object"),
    ],
    ids=["field", "prose", "two blocks", "deep"],
)
async def test_the_model_hears_why_an_answer_does_not_fit(text, said):
    result, requests = await answered(Part, text, '{"count": 1}')
    assert result.output == Part(count=1)
    assert said in requests[1].messages[-1].text


@pytest.mark.parametrize("output", [{"type": "object"}, Rating(4), type("Socket", (), {})])
async def test_what_is_no_json_type_is_refused(output):
    with pytest.raises(TypeError, match="cannot be an answer's type"):
        await answered(output, "{}")
