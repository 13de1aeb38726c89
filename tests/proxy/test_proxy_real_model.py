"""The official SDK, which knows nothing of windows, through the proxy to a real llama-server."""

import pytest
from openai import OpenAI
from proxy_support import running_proxy
from real_model import TOWNS, diary, llama  # noqa: F401

pytestmark = pytest.mark.real_model


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_talks_on_past_the_window(llama, tmp_path, streams):  # noqa: F811
    history, told = [], []
    with (
        running_proxy(llama.removesuffix("/v1"), tmp_path) as proxy,
        OpenAI(base_url=f"{proxy.url}/v1", api_key="none", max_retries=0) as sdk,
    ):
        for town in TOWNS:
            history.append({"role": "user", "content": diary(town)})
            response = sdk.chat.completions.with_raw_response.create(
                model="smol", messages=history, max_tokens=48, temperature=0, stream=streams
            )
            reply = response.parse()
            parts = (
                [chunk.choices[0].delta for chunk in reply if chunk.choices]
                if streams
                else [reply.choices[0].message]
            )
            history.append({"role": "assistant", "content": "".join(part.content or "" for part in parts)})
            told.append("x-agentloop-compacted" in response.headers)
        events = [line["event"] for line in proxy.log()]
    assert all(message["content"].strip() for message in history)
    assert (told[0], told[-1]) == (False, True)
    assert set(events) == {"compacted"}
    assert 2 <= len(events) < sum(told)
