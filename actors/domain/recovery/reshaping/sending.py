"""Apply a shape to a request. This runs for every request, so each message is worked on once."""

from attrs import evolve

from actors.domain.conversation.messages import Message
from actors.domain.recovery.reshaping import changes as c
from actors.domain.recovery.reshaping import turns
from actors.domain.recovery.reshaping.edits import edited, edits_among
from actors.domain.recovery.reshaping.parts import mark, schema_mark, with_notes
from actors.domain.recovery.reshaping.schemas import edited_tool, long_descriptions, output_in_words
from actors.domain.requests import Messages, Request
from actors.domain.shape import WIRE_CHANGES

# In this order, because one can leave what a later one mends.
_TURN_CHANGES = (
    (c.SINGLE_CALLS, turns.single_calls),
    (c.IMAGES_AFTER_RESULTS, turns.images_after_results),
    (c.REPLY_AFTER_RESULTS, turns.reply_after_results),
    (c.USER_AT_BOTH_ENDS, turns.user_at_both_ends),
    (c.MERGE_ROLES, turns.merge_roles),
)


def reshaped(request: Request) -> Request:
    """The request as it is sent: with the changes of its shape made."""
    shape = request.shape
    if shape.max_tokens and shape.max_tokens < request.max_tokens:
        request = evolve(request, max_tokens=shape.max_tokens)
    if shape.changes <= WIRE_CHANGES and not shape.hidden:
        return request
    request = _with_plainer_offer(request)
    messages = _plainer_messages(request)
    if c.NO_SYSTEM in shape.changes and request.system:
        return evolve(request, system="", messages=Messages(turns.system_as_user(messages, request.system)))
    return request if messages == list(request.messages) else evolve(request, messages=Messages(messages))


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


def _plainer_messages(request: Request) -> list[Message]:
    changes, hidden, originals = request.shape.changes, request.shape.hidden, list(request.messages)
    messages = with_notes(originals, request.shape)
    if edits := edits_among(changes):
        messages = [edited(message, edits) for message in messages]
    if c.CALLS_IN_WORDS in changes or (c.NO_CALLS_WITHOUT_TOOLS in changes and not request.tools):
        messages = list(turns.calls_in_words(messages, lambda _: True))
    elif any(fingerprint.startswith(c.CALLS) for fingerprint in hidden):
        messages = list(turns.calls_in_words(messages, lambda at: mark(c.CALLS, originals, at) in hidden))
    for change, rearrange in _TURN_CHANGES:
        if change in changes:
            messages = list(rearrange(messages))
    return messages
