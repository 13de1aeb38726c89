from support import DONE, scripted_session

import agentloop


async def results_of(tools, *calls, deps=None, **keys):
    """What the model is sent for each `(name, arguments)` of one reply."""
    reply = {"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in calls], **keys}
    async with scripted_session([reply, DONE], tools=tools) as session:
        assert (await session.prompt("Go", deps=deps)).outcome == "answered"
        return [message for message in session.record.context() if message.role == "toolResult"]


async def call(function, /, **arguments):
    [result] = await results_of([agentloop.tool(function, name="it")], ("it", arguments))
    return result


def schema_of(function):
    return agentloop.tool(function, name="it").spec.parameters
