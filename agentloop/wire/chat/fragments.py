"""Join the fragments of tool calls. Servers leave out, share, repeat and renumber their indexes and ids."""

from collections.abc import Collection

from attrs import define, field

from actors.domain.conversation.messages import ToolCall
from agentloop.wire.calls import arguments_text, call_of, is_whole
from agentloop.wire.chat.encoding import NAME
from agentloop.wire.chat.merging import joined, merge
from agentloop.wire.fields import Json, extra_of, string


@define(eq=False)
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(factory=list)
    is_custom: bool = False
    # It began with the name of the whole call before it, and is no more than that unless arguments follow.
    is_echo: bool = False
    fields: Json = field(factory=dict)
    function_fields: Json = field(factory=dict)

    def whole(self) -> ToolCall:
        fields = joined(self.fields | ({"function": self.function_fields} if self.function_fields else {}))
        if self.is_custom:
            extra = extra_of(NAME, fields | {"type": "custom"})
            return ToolCall(self.id, self.name, {"input": "".join(self.pieces)}, extra=extra)
        return call_of(self.id, self.name, self.pieces, extra_of(NAME, fields))


class Calls:
    def __init__(self, tool_names: Collection[str]) -> None:
        self._tool_names = tool_names
        self._all: list[_Call] = []
        self._at_index: dict[object, _Call] = {}
        self._with_id: dict[str, _Call] = {}

    def whole(self) -> list[ToolCall]:
        calls = [call for call in self._all if call.name or call.pieces not in ([], ["{}"])]
        return [call.whole() for call in calls if call.pieces or not call.is_echo]

    def add(self, fragment: Json, *, is_separate: bool = False) -> None:
        function = fragment.get("function") or fragment.get("custom") or {}
        call_id, name = str(fragment.get("id") or ""), string(function.get("name"))
        arguments = arguments_text(function.get("arguments", function.get("input")))
        index = fragment.get("index")
        call = None if is_separate else self._continued(index, call_id, name, arguments)
        if call is None:
            self._all.append(call := _Call())
        self._at_index[index] = self._with_id[call_id] = call
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        call.is_custom |= bool(fragment.get("custom"))
        if arguments:
            call.pieces.append(arguments)
        merge(call.fields, fragment, ("index", "id", "type", "function", "custom"))
        merge(call.function_fields, function, ("name", "arguments", "input"))

    def _continued(self, index: object, call_id: str, name: str, arguments: str) -> _Call | None:
        """The call that a fragment goes on with, or None if it begins one."""
        call = self._at_index.get(index)
        if not name:
            if call_id and call_id in self._with_id and (call is None or call.id != call_id):
                return self._with_id[call_id]
            if call is None and not call_id and self._all and not is_whole(self._all[-1].pieces):
                return self._all[-1]  # each fragment has an index of its own
            return call
        if call is None or not call.name:
            return call
        if call_id and call.id and call_id != call.id:
            # A new id on every fragment shows in arguments that go on where the last ones broke off.
            goes_on = name == call.name and arguments and not arguments.lstrip().startswith("{")
            if call_id not in self._with_id:
                return call if goes_on and arguments != "null" and not call.is_custom else None
            call = self._with_id[call_id]
        if name != call.name:
            return call if self._goes_on_naming(call, name) else None
        if not is_whole(call.pieces) or call.pieces == ["{}"]:  # which may be a placeholder
            return call
        if arguments == "".join(call.pieces):
            return call
        self._all.append(another := _Call(is_echo=True))
        return another

    def _goes_on_naming(self, call: _Call, name: str) -> bool:
        longer = name if name.startswith(call.name) else call.name + name
        could_be_known = any(known.startswith(longer) for known in self._tool_names)
        return not call.pieces and (could_be_known or call.name not in self._tool_names)
