"""The files under a source, edited by hand."""

from collections.abc import Mapping
from typing import Any

from harness.agent import SOURCE


class Tree:
    def __init__(self, zk: Any, root: str = SOURCE) -> None:
        self.zk, self.root = zk, root

    def __setitem__(self, name: str, data: bytes) -> None:
        path = f"{self.root}/{name}"
        if self.zk.exists(path):
            self.zk.set(path, data)
            return
        self.zk.ensure_path(self.root)
        steps = name.split("/")
        parents = ["/".join([self.root, *steps[:depth]]) for depth in range(1, len(steps))]
        missing = [parent for parent in parents if not self.zk.exists(parent)]
        if not missing:
            self.zk.create(path, data)
            return
        # In one step, because an agent would install a parent that has no child yet as a file.
        transaction = self.zk.transaction()
        for parent in missing:
            transaction.create(parent)
        transaction.create(path, data)
        results = transaction.commit()
        assert not any(isinstance(result, Exception) for result in results), results

    def __delitem__(self, name: str) -> None:
        self.zk.delete(f"{self.root}/{name}", recursive=True)

    def update(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            self[name] = data

    def leaves(self, name: str = "") -> dict[str, bytes]:
        path = f"{self.root}/{name}".rstrip("/")
        children = [f"{name}/{child}".lstrip("/") for child in self.zk.get_children(path)]
        if name and not children:
            return {name: self.zk.get(path)[0]}
        return {leaf: data for child in children for leaf, data in self.leaves(child).items()}
