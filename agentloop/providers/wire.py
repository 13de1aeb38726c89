"""Moved to `agentloop.wire`."""

from agentloop.wire.codec import PURPOSE_HEADER
from agentloop.wire.endings import STREAM_CUT

__all__ = ["PURPOSE_HEADER", "STREAM_CUT"]
