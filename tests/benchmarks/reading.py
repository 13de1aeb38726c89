"""CPU microseconds to split and read one streamed delta, in each format."""

import time

from agentloop import AssistantMessage, Text, Thinking
from agentloop.wire import CODECS
from agentloop.wire.sse import Splitter

for name, codec in CODECS.items():
    for count in (20_000, 200_000):
        reply = AssistantMessage((Thinking("Hm.", "sig"), Text("word " * count)))
        content, final = codec.write_stream(codec.decode_request({codec.HISTORY_FIELD: []}), reply, str.split)
        start, reader, splitter = time.process_time(), codec.reader({}), Splitter()
        for chunk in content + final:
            for frame in splitter.feed(chunk):
                reader.feed(frame)
        assert not reader.end().failed
        print(f"{name:10} {count:7} deltas {(time.process_time() - start) / count * 1e6:5.1f}")
