"""Apply a shape to a request. This runs for every request, so each message is worked on once."""

from attrs import evolve

from actors.domain.conversation.messages import Message, UserMessage
from actors.domain.recovery.reshaping import changes as c
from actors.domain.recovery.reshaping import turns
from actors.domain.recovery.reshaping.edits import edited, edits_among
from actors.domain.recovery.reshaping.parts import last_user_position, mark, schema_mark, without_parts
from actors.domain.recovery.reshaping.schemas import edited_tool, long_descriptions, output_in_words
from actors.domain.requests import Messages, Request
from actors.domain.shape import WIRE_CHANGES, Shape

# In this order, because one can leave what a later one mends.
_TURN_CHANGES = (
    (c.SINGLE_CALLS, turns.single_calls),
    (c.IMAGES_AFTER_RESULTS, turns.images_after_results),
    (c.REPLY_AFTER_RESULTS, turns.reply_after_results),
    (c.USER_AT_BOTH_ENDS, turns.user_at_both_ends),
    (c.MERGE_ROLES, turns.merge_roles),
)


def as_sent(request: Request) -> Request:
    shape = request.shape
    if shape.max_tokens and shape.max_tokens < request.max_tokens:
        request = evolve(request, max_tokens=shape.max_tokens)
    if shape.changes <= WIRE_CHANGES and not shape.hidden:
        return request
    request = _with_plainer_offer(request)
    originals = list(request.messages)
    one_for_one = _edited(originals, shape)
    messages, system = _rearranged(one_for_one, originals, request), request.system
    if c.NO_SYSTEM in shape.changes and system:
        messages, system = turns.system_as_user(messages, system), ""
    elif messages == originals:
        return request
    settled = request.settled if len(messages) == len(originals) else _settled(request, one_for_one, messages)
    return evolve(request, system=system, messages=Messages(messages), settled=settled)


def _settled(request: Request, before: list[Message], after: list[Message]) -> int:
    """Where the last settled message that was left as it is has gone."""
    lengths = {id(message): length for length, message in enumerate(after, 1)}
    return next((lengths[id(m)] for m in reversed(before[: request.settled]) if id(m) in lengths), 0)


def _with_plainer_offer(request: Request) -> Request:
    """The tools and the answer's schema. What they lose, the system prompt gains."""
    changes, tools, schema = request.shape.changes, request.tools, request.output_schema
    instructions = [request.system]
    if c.SUMMARY_WITHOUT_TOOLS in changes and request.purpose == "summary":
        tools = ()
    if c.FIT_DESCRIPTIONS in changes:
        instructions += long_descriptions(tools)
    if schema is not None and (c.OUTPUT_IN_WORDS in changes or schema_mark(schema) in request.shape.hidden):
        instructions.append(output_in_words(schema))
        schema = None
    system = "\n\n".join(filter(None, instructions))
    tools = tuple([edited_tool(tool, changes) for tool in tools])
    return evolve(request, system=system, tools=tools, output_schema=schema)


def _edited(originals: list[Message], shape: Shape) -> list[Message]:
    messages = without_parts(originals, shape.hidden)
    # What the user has just sent is sent, even if it was refused before: they should hear of a refusal.
    if originals and type(originals[newest := last_user_position(originals)]) is UserMessage:
        messages[newest] = originals[newest]
    edits = edits_among(shape.changes)
    return [edited(message, edits) for message in messages] if edits else messages


def _rearranged(messages: list[Message], originals: list[Message], request: Request) -> list[Message]:
    changes, hidden = request.shape.changes, request.shape.hidden
    if c.CALLS_IN_WORDS in changes or (c.NO_CALLS_WITHOUT_TOOLS in changes and not request.tools):
        messages = list(turns.calls_in_words(messages, lambda _: True))
    elif any(fingerprint.startswith(c.CALLS) for fingerprint in hidden):
        messages = list(turns.calls_in_words(messages, lambda at: mark(c.CALLS, originals, at) in hidden))
    for change, rearrange in _TURN_CHANGES:
        if change in changes:
            messages = list(rearrange(messages))
    return messages
