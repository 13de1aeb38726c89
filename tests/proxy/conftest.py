import pytest
from proxy_support import FORMATS, Client, Upstream, running_proxy


@pytest.fixture(scope="session")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="session")
def proxy(upstream, tmp_path_factory):
    options = "--base-delay", "0.001", "--max-body", "2", "--guard", "model is too long", "--log-text"
    with running_proxy(upstream.url, tmp_path_factory.mktemp("proxy"), *options) as running:
        yield running
        assert not [line for line in running.log() if line["event"] == "crashed"]


@pytest.fixture(params=FORMATS)
def client(request, proxy):
    return Client(proxy, request.param)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
