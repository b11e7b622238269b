from types import SimpleNamespace

import pytest

from tests.cluster.hosts import Network
from tests.cluster.user import User, unbroken_sweep


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    return unbroken_sweep(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    network = Network(tmp_path_factory.mktemp("hosts"))
    yield network
    network.close()


@pytest.fixture(scope="module")
def cluster(network, unbroken):
    """A head and a worker of one core each, started with `ray up` from a third host."""
    laptop, head, worker = (network.add_host(name) for name in ("laptop", "head", "worker"))
    user = User(laptop, unbroken)
    user.list_hosts(head, [worker], network.storage)
    return SimpleNamespace(user=user, head=head, worker=worker, launch_output=user.ray_up())
