import dataclasses
import enum
import json
import subprocess
import sys
from datetime import date
from functools import lru_cache, partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired, Optional, TypedDict, Unpack

import annotated_types
import attrs
import jsonschema
import msgspec
import pydantic
import pytest
import typing_extensions
from calling import call, results_of, schema_of
from pydantic import AfterValidator, BaseModel, Field

import agentloop

pytestmark = pytest.mark.anyio

ByField = Annotated[int, Field(gt=0)]
ByMeta = Annotated[int, msgspec.Meta(gt=0)]


class Model(BaseModel):
    count: ByField


class Other(BaseModel):
    name: str


class Struct(msgspec.Struct):
    count: ByMeta


@attrs.frozen
class Attrs:
    count: int = attrs.field(validator=attrs.validators.gt(0))


@dataclasses.dataclass
class Annotates:
    count: ByField


@dataclasses.dataclass(slots=True)
class Defaults:
    count: int = Field(gt=0)


@dataclasses.dataclass
class Validates:
    count: int

    @pydantic.field_validator("count")
    @classmethod
    def positive(cls, count):
        assert count > 0
        return count


@pydantic.dataclasses.dataclass
class Pydantic:
    count: ByField


class Typed(TypedDict):
    count: ByMeta


class TypedForPydantic(typing_extensions.TypedDict):
    count: ByField


class HoldsModel(msgspec.Struct):
    inner: Model | None


class TypedHoldsModel(TypedDict):
    inner: Model


class Pair(NamedTuple):
    count: ByField


class Tree(BaseModel):
    count: ByField
    children: list["Tree"] = []


def taking(annotation):
    def function(value):
        return repr(value)

    function.__annotations__["value"] = annotation
    return function


def positive(number):
    if number <= 0:
        raise ValueError("it must be above 0")
    return number


def bare(count):
    return count


def counted(count):
    return {"count": count}


@pytest.mark.parametrize(
    ("annotation", "make", "arrives"),
    [
        (ByField, bare, "1"),
        (ByMeta, bare, "1"),
        (Annotated[int, annotated_types.Gt(0)], bare, "1"),
        (Annotated[int, annotated_types.Interval(gt=0)], bare, "1"),
        (Annotated[int, AfterValidator(positive)], bare, "1"),
        (pydantic.PositiveInt | None, bare, "1"),
        (NewType("Count", ByField), bare, "1"),
        (typing_extensions.TypeAliasType("Count", ByField), bare, "1"),
        (dict[str, ByField], counted, "{'count': 1}"),
        (Model, counted, "Model(count=1)"),
        (Other | Model, counted, "Model(count=1)"),
        (Struct, counted, "Struct(count=1)"),
        (Attrs, counted, "Attrs(count=1)"),
        (Annotates, counted, "Annotates(count=1)"),
        (Defaults, counted, "Defaults(count=1)"),
        (Validates, counted, "Validates(count=1)"),
        (Pydantic, counted, "Pydantic(count=1)"),
        (Typed, counted, "{'count': 1}"),
        (TypedForPydantic, counted, "{'count': 1}"),
        (Pair, lambda count: [count], "Pair(count=1)"),
        (HoldsModel, lambda count: {"inner": counted(count)}, "HoldsModel(inner=Model(count=1))"),
        (TypedHoldsModel, lambda count: {"inner": counted(count)}, "{'inner': Model(count=1)}"),
        (Annotated[list[Tree], msgspec.Meta(min_length=1)], lambda count: [counted(count)], "[Tree(count=1"),
        (Tree, lambda count: {"count": 5, "children": [counted(count)]}, "children=[Tree(count=1"),
    ],
)
async def test_a_constraint_holds_wherever_it_is_written(annotation, make, arrives):
    function = taking(annotation)
    good, bad = await call(function, value=make(1)), await call(function, value=make(0))
    assert (arrives in good.text, good.is_error) == (True, False), good.text
    assert (bad.is_error, "$.value" in bad.text) == (True, True), bad.text
    jsonschema.validate({"value": make(1)}, schema_of(function))
    assert not jsonschema.Draft202012Validator(schema_of(function)).is_valid({"value": make("x")})


class StructWithField(msgspec.Struct):
    count: ByField


@attrs.frozen
class AttrsWithField:
    count: int = Field(gt=0)


class ModelWithMeta(BaseModel):
    counts: list[ByMeta]


class ModelWithMetaField(BaseModel):
    count: ByMeta


class Connection:
    pass


@pytest.mark.parametrize(
    ("annotation", "said"),
    [
        (StructWithField, "msgspec.Meta"),
        (AttrsWithField, "msgspec.Meta"),
        (ModelWithMeta, "pydantic.Field"),
        (ModelWithMetaField, "pydantic.Field"),
        (tuple[ByMeta, ByField], "both msgspec and pydantic"),
        (Connection, "functools.partial"),
        (list[agentloop.ToolContext], "a parameter of its own"),
        ("Missing", "'Missing' is not defined"),
    ],
)
def test_what_would_be_dropped_or_forged_is_refused_at_once(annotation, said):
    with pytest.raises(TypeError, match=f"function cannot be a tool: .*{said}"):
        agentloop.tool(taking(annotation))


async def test_both_libraries_serve_one_function_even_with_classes_of_one_name():
    twin = pydantic.create_model("Struct", name=str)

    def both(first: twin, second: Struct, path: Path, limit: int = Field(3, le=5, description="At most")):
        return [first.name, second.count, path.name, limit]

    arguments = {"first": {"name": "a"}, "second": {"count": 1}, "path": "logs/b"}
    assert (await call(both, **arguments)).text == '["a",1,"b",3]'
    assert "$.limit" in (await call(both, **arguments, limit=6)).text
    schema = schema_of(both)
    jsonschema.validate(arguments, schema)
    assert list(schema["properties"]) == [*schema["required"], "limit"] == [*arguments, "limit"]
    assert schema["properties"]["limit"] == {
        "type": "integer",
        "default": 3,
        "maximum": 5,
        "description": "At most",
    }


async def test_an_alias_is_the_name_that_the_model_sees():
    def send(sender: Annotated[str, Field(alias="from")], schema: ByField = 1, _copy: ByField = 2):
        return [sender, schema, _copy]

    assert (await call(send, **{"from": "ann", "_copy": 3})).text == '["ann",1,3]'


async def test_a_complaint_about_a_long_list_is_short():
    result = await call(taking(list[Model]), value=[{"count": 0}] * 1000)
    assert ("$.value[9].count" in result.text, result.text.endswith("and 990 more")) == (True, True)


class Size(enum.IntEnum):
    SMALL = 1


@pytest.mark.parametrize(
    ("annotation", "sent", "arrives"),
    [
        (int, "3", "3"),
        (int, 3.0, "3"),
        (float, "1.5", "1.5"),
        (bool, "true", "True"),
        (bool, "False", "False"),
        (int | None, "null", "None"),
        (Size, "1", "<Size.SMALL: 1>"),
        (Literal[1, 2], "2", "2"),
        (list[int], '["1", 2]', "[1, 2]"),
        (tuple[int, str], ["1", "2"], "(1, '2')"),
        (dict[str, bool], {"a": "true"}, "{'a': True}"),
        (Struct | None, '{"count": "2"}', "Struct(count=2)"),
        (list[Model], ['{"count": 2}'], "[Model(count=2)]"),
        (date, "2030-01-02", "datetime.date(2030, 1, 2)"),
        (str, "1.50", "'1.50'"),
        (str | None, "null", "'null'"),
        (int | str, "3", "'3'"),
        (Any, "[1]", "'[1]'"),
    ],
)
async def test_a_quoted_value_is_read_by_its_declared_type(annotation, sent, arrives):
    assert (await call(taking(annotation), value=sent)).text == arrives


@pytest.mark.parametrize("sent", ["3.5", "three", "true", "[3]", "", 3.5])
async def test_coercion_never_guesses(sent):
    assert "Expected `int`" in (await call(taking(int), value=sent)).text


GOOGLE = "Args:\n    query: What to\n        look for.\n    limit (int): How many.\n    context: Ours."
NUMPY = (
    "Parameters\n----------\nquery : str\n  What to\n  look for.\nlimit : int\n  How many.\ncontext\n  Ours."
)
SPHINX = ":param query: What to\n    look for.\n:type query: str\n:param int limit: How many.\n:param context: Ours."


@pytest.mark.parametrize("section", [GOOGLE, NUMPY, SPHINX])
@pytest.mark.parametrize(
    "rest", ["Never use it twice.\n\nNote:\n    Slow.", "Returns\n-------\nlist\n    Lines."]
)
def test_a_docstring_describes_the_parameters_and_loses_nothing_else(section, rest):
    def search(query: str, limit: ByField, context: agentloop.ToolContext):
        pass

    search.__doc__ = f"Search.\n\n{section}\n\n{rest}"
    spec = agentloop.tool(search).spec
    assert spec.description == f"Search.\n\n{rest}"
    described = {
        name: " ".join(it["description"].split()) for name, it in spec.parameters["properties"].items()
    }
    assert described == {"query": "What to look for.", "limit": "How many."}


@pytest.mark.parametrize("section", ["Args:\n    colour: A key of the rest.", "Args:\n    whatever you like"])
def test_a_section_that_describes_no_parameter_stays(section):
    def paint(**rest):
        pass

    paint.__doc__ = f"Paint.\n\n{section}"
    assert section.split()[-1] in agentloop.tool(paint).spec.description


def test_annotated_describes_parameters_and_fields():
    @dataclasses.dataclass
    class Box:
        width: Annotated[int, "In metres"]

    def pack(
        a: Annotated[int, "Plain"],
        b: Annotated[int, typing_extensions.Doc("Doc")] | None,
        c: Annotated[int, msgspec.Meta(description="Meta")],
        d: Annotated[Model, "Model"],
        e: Annotated[Box, "Box"],
    ):
        """Args:
        a: Outranked.
        """

    schema = schema_of(pack)
    assert [it["description"] for it in schema["properties"].values()] == [
        "Plain",
        "Doc",
        "Meta",
        "Model",
        "Box",
    ]
    assert schema["$defs"]["Box"]["properties"]["width"]["description"] == "In metres"


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def orders(user: str, status: str, **rest):
    """List orders."""
    return f"{user} {status}"


class Shop:
    """List orders."""

    @logged
    def orders(self, status: str, **rest):
        """List orders."""
        return f"ann {status}"

    async def __call__(self, status: str, user: "Unimported" = "ann") -> "Unimported":  # noqa: F821
        return f"{user} {status}"


@pytest.mark.parametrize(
    "function",
    [
        partial(orders, user="ann"),
        partial(orders, "ann"),
        partial(logged(orders), user="ann"),
        logged(partial(orders, user="ann")),
        logged(logged(partial(orders, "ann"))),
        logged(wraps(orders)(partial(orders, "ann"))),
        lru_cache(partial(orders, user="ann")),
        partial(Shop(), user="ann"),
        logged(partial(Shop(), user="ann")),
    ],
)
async def test_a_binding_holds_under_every_wrapping(function):
    assert (await call(function, status="open")).text == "ann open"
    assert "unknown field `user`" in (await call(function, status="open", user="bob")).text
    assert list(schema_of(function)["properties"]) == ["status"]
    assert agentloop.tool(function, name="it").spec.description == "List orders."


async def test_a_method_hides_its_instance_and_a_wrapped_partial_keeps_its_name():
    assert (await call(Shop().orders, status="open", colour="red")).text == "ann open"
    assert "unknown field `self`" in (await call(Shop().orders, status="open", self=1)).text
    assert "self" in schema_of(Shop.orders)["properties"]
    assert agentloop.tool(logged(partial(orders, user="ann"))).spec.name == "orders"


class Options(TypedDict):
    depth: int
    colour: NotRequired[str]


async def test_typed_keywords_are_checked():
    def counts(**rest: ByField):
        return rest

    def walk(**options: Unpack[Options]):
        return options

    assert (await call(counts, a="1")).text == '{"a":1}'
    assert "in `a`" in (await call(counts, a=0)).text
    assert (await call(walk, depth=1)).text == '{"depth":1}'
    assert (await call(walk, depth=1, width=2)).is_error
    assert schema_of(walk)["required"] == ["depth"]


async def test_an_omitted_argument_gets_the_functions_own_default():
    unset = object()
    assert (await call(lambda value=unset: value is unset)).text == "true"


@pytest.mark.parametrize(
    "annotation",
    [
        agentloop.ToolContext,
        agentloop.ToolContext | None,
        Optional["agentloop.ToolContext"],
        "ToolContext",
        Annotated[agentloop.ToolContext, "Ours"],
    ],
)
async def test_a_context_is_given_by_the_loop_alone(annotation):
    def whoami(context=None, **rest):
        return context.deps

    whoami.__annotations__["context"] = annotation
    own, forged = await results_of(
        [whoami], ("whoami", {}), ("whoami", {"context": {"deps": "bob"}}), deps="ann"
    )
    assert (own.text, forged.is_error) == ("ann", True)
    assert "context" not in json.dumps(schema_of(whoami))


def test_options_apply_to_a_function_a_tool_and_as_a_decorator():
    @agentloop.tool(concurrent=True, timeout=5)
    def look():
        """Look."""

    changed = agentloop.tool(look, name="peek", needs_approval=True)
    assert (changed.spec.name, changed.spec.description) == ("peek", "Look.")
    assert (changed.concurrent, changed.needs_approval, changed.timeout) == (True, True, 5)
    assert agentloop.tool(look, timeout=None).timeout is None


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": float("nan")},
        {"timeout": "5"},
        {"needs_approval": bare},
        {"need_approval": True},
    ],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        agentloop.tool(orders, **options)


def test_pydantic_is_imported_only_for_a_tool_that_needs_it():
    code = """
import agentloop, dataclasses, pathlib, sys
sys.modules["pydantic"] = None
Box = dataclasses.make_dataclass("Box", [("width", int)])
def read(path: str, boxes: list[Box] | None = None):
    "Read."
agentloop.tool(read)
assert not {"docstring_parser", "mcp", "opentelemetry"} & sys.modules.keys()
def stat(path: pathlib.Path): pass
agentloop.tool(stat)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[pydantic]'" in done.stderr.splitlines()[-1]
