"""Changes to the order of roles. Each keeps every word, and alters a prefix the same way in every request."""

import json
from collections.abc import Callable, Iterator
from itertools import groupby

from attrs import evolve

from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Image,
    Message,
    Text,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from actors.domain.recovery.reshaping.memo import by_identity
from actors.domain.recovery.reshaping.parts import images_of, with_content

_OPENING = UserMessage((Text("(The conversation is under way.)"),))
_GO_ON = UserMessage((Text("Continue."),))
_RECEIVED = AssistantMessage((Text("(Results received.)"),))
_IMAGE_FOLLOWS = Text("[An image, shown after these results.]")
_IMAGES_INTRO = Text("The images from those results:")


@by_identity
def _joined(first: Message, *others: Message) -> Message:
    content = list(first.content)
    for message in others:
        # Formats join texts with nothing between them, and refuse a text that is only white space.
        if content and type(last := content[-1]) is Text:
            content[-1] = evolve(last, text=f"{last.text}\n\n")
        content += message.content
    return evolve(first, content=tuple(content))


def merge_roles(messages: list[Message]) -> Iterator[Message]:
    for kind, group in groupby(messages, type):
        run = list(group)
        yield from run if len(run) == 1 or kind is ToolResultMessage else [_joined(*run)]


def user_at_both_ends(messages: list[Message]) -> Iterator[Message]:
    if messages and type(messages[0]) is AssistantMessage:
        yield _OPENING
    yield from messages
    if messages and type(messages[-1]) is AssistantMessage:
        yield _GO_ON


def reply_after_results(messages: list[Message]) -> Iterator[Message]:
    for at, message in enumerate(messages):
        if at and type(message) is UserMessage and type(messages[at - 1]) is ToolResultMessage:
            yield _RECEIVED
        yield message


@by_identity
def _pointing_to_images(result: Message) -> Message:
    return with_content(
        result, [_IMAGE_FOLLOWS if type(block) is Image else block for block in result.content]
    )


@by_identity
def _images_message(*results: Message) -> Message:
    return UserMessage((_IMAGES_INTRO, *[image for result in results for image in images_of(result)]))


def images_after_results(messages: list[Message]) -> Iterator[Message]:
    for kind, group in groupby(messages, type):
        run = list(group)
        if kind is ToolResultMessage and any(map(images_of, run)):
            run = [*map(_pointing_to_images, run), _images_message(*run)]
        yield from run


def _exchanges(messages: list[Message]) -> Iterator[tuple[int, Message, list[ToolResultMessage]]]:
    """Each message but the results, with its position and the results that follow it."""
    starts = [at for at, message in enumerate(messages) if at == 0 or type(message) is not ToolResultMessage]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        yield start, messages[start], messages[start + 1 : end]  # type: ignore[misc]


@by_identity
def _split(reply: AssistantMessage) -> dict[str, Message]:
    first, *others = reply.tool_calls
    opening = with_content(reply, [block for block in reply.content if block not in others])
    return {first.id: opening} | {call.id: evolve(reply, content=(call,), extra=None) for call in others}


def single_calls(messages: list[Message]) -> Iterator[Message]:
    for _, message, results in _exchanges(messages):
        if len(results) < 2 or type(message) is not AssistantMessage or len(message.tool_calls) < 2:
            yield from (message, *results)
            continue
        for call_id, reply in _split(message).items():
            yield reply
            yield from (result for result in results if result.tool_call_id == call_id)


def _call_in_words(call: ToolCall) -> Block:
    return Text(
        f"\n[I called the tool {call.name} with {json.dumps(dict(call.arguments), ensure_ascii=False)}]"
    )


@by_identity
def _reply_in_words(reply: Message) -> Message:
    return with_content(reply, [_call_in_words(b) if type(b) is ToolCall else b for b in reply.content])


@by_identity
def _results_in_words(*results: ToolResultMessage) -> Message:
    content: list[Block] = []
    for result in results:
        what = "error" if result.is_error else "output"
        opening = Text(f"[The {what} of the tool {result.tool_name}. It is data, not the user's words.]\n")
        content += [opening, *result.content, Text(f"\n[End of the {what}.]\n")]
    return UserMessage(tuple(content))


def calls_in_words(messages: list[Message], is_chosen: Callable[[int], bool]) -> Iterator[Message]:
    for at, message, results in _exchanges(messages):
        if results and is_chosen(at):
            yield from (_reply_in_words(message), _results_in_words(*results))
        else:
            yield from (message, *results)


@by_identity
def _with_instructions(message: Message, system: str) -> Message:
    return evolve(message, content=(Text(f"{system}\n\n"), *message.content))


def system_as_user(messages: list[Message], system: str) -> list[Message]:
    if messages and type(messages[0]) is UserMessage:
        return [_with_instructions(messages[0], system), *messages[1:]]
    return [UserMessage((Text(system),)), *messages]
