"""A support service that streams its answers, and asks a person before it refunds.

    DATABASE_URL=sqlite:///chats.db python examples/service/app.py 8080
    curl -N localhost:8080/chats/ann/messages -d '{"text": "Please refund order 7"}'
    curl localhost:8080/chats/ann/pending
    curl -N localhost:8080/chats/ann/resume -d '{"approve": ["ID"]}'

It keeps nothing in memory, so any number of copies can share one PostgreSQL. It needs the `serve` extra, for
aiohttp. A real one would check who is asking, and who may approve.
"""

import asyncio
import json
import os
import re
import sys
from contextlib import asynccontextmanager, suppress

import msgspec
from aiohttp import web

import agentloop

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite:///chats.db")


@agentloop.tool(needs_approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    print(f"refunded order {order}", flush=True)
    return f"Order {order} is refunded."


@agentloop.provider("demo")
async def provider(request, reply):
    """Stands in for a model, so that this runs without a key."""
    last = request.messages[-1]
    if last.role == "user" and (order := re.search(r"refund order (\d+)", last.text)):
        await reply.tool_call("refund", {"order": int(order[1])})
    else:
        for word in re.findall(r"\S+\s*", last.text if last.role == "toolResult" else "How can I help?"):
            await reply.text(word)


class Message(msgspec.Struct):
    text: str


class Decision(msgspec.Struct):
    approve: list[str] = []
    deny: dict[str, str] = {}


@asynccontextmanager
async def conversation(request):
    record = agentloop.sql_record(DATABASE_URL, request.match_info["key"])
    try:
        async with agentloop.open_session(
            provider, model=agentloop.Model("demo"), tools=[refund], record=record
        ) as session:
            yield session
    except agentloop.RecordLocked:
        raise web.HTTPConflict(text="This conversation is busy.") from None
    except (agentloop.SessionError, ValueError) as error:  # a bad body, or nothing to resume
        raise web.HTTPBadRequest(text=str(error)) from None


def pending(session):
    return [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in session.pending]


async def stream(request, act):
    """Answer with server-sent events. If the client leaves, the prompt still finishes and is recorded."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

    async def send(**fields):
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(f"data: {json.dumps(fields)}\n\n".encode())

    async def forward(events):
        async for event in events:
            if event.type == "message_update" and event.kind == "text":
                await send(text=event.delta)
            elif event.type == "message_withdrawn":  # a failed attempt: the client drops its text
                await send(withdrawn=True)

    forwarding, body = None, await request.read()
    try:
        async with conversation(request) as session:
            forwarding = asyncio.create_task(forward(session.events()))
            result = await act(session, body)
            waiting = pending(session)
    finally:
        if forwarding:
            await forwarding  # the events end with the session
    # Sent after the session has closed, so that the client's next request finds the conversation free.
    await send(outcome=result.outcome, pending=waiting)
    return response


async def post_message(request):
    async def prompt(session, body):
        return await session.prompt(msgspec.json.decode(body, type=Message).text)

    return await stream(request, prompt)


async def post_resume(request):
    """Decide on the waiting calls, or finish a prompt whose worker was killed."""

    async def resume(session, body):
        decision = msgspec.json.decode(body, type=Decision)
        return await session.resume(approve=decision.approve, deny=decision.deny)

    return await stream(request, resume)


async def get_pending(request):
    async with conversation(request) as session:
        return web.json_response(pending(session))


CHAT = "/chats/{key:[A-Za-z0-9_-]{1,100}}"
app = web.Application()
app.router.add_post(f"{CHAT}/messages", post_message)
app.router.add_post(f"{CHAT}/resume", post_resume)
app.router.add_get(f"{CHAT}/pending", get_pending)

if __name__ == "__main__":
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8080)
