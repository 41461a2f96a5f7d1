import pytest

from harness import SOURCE


class Tree:
    """The files under a source, edited by hand."""

    def __init__(self, zk, root=SOURCE):
        self.zk, self.root = zk, root

    def __setitem__(self, name, data):
        path = f"{self.root}/{name}"
        if self.zk.exists(path):
            self.zk.set(path, data)
        else:
            self.zk.create(path, data, makepath=True)

    def __delitem__(self, name):
        self.zk.delete(f"{self.root}/{name}", recursive=True)

    def update(self, files):
        for name, data in files.items():
            self[name] = data


@pytest.fixture
def tree(zk):
    return Tree(zk)


@pytest.fixture
def other_tree(zk):
    return Tree(zk, "/config/other")
