"""Imports inside each crate run one way, so that a reader can start with the modules at the bottom.

A module and its submodules count as one towards the modules beside it. A submodule may use a type
that its parent defines, since that is how one type's methods are divided between files.
"""

import graphlib
import re
from collections import defaultdict

import pytest

from harness import ROOT

SOURCES = sorted(m.parent / "src" for p in ("*", "*/*") for m in ROOT.glob(f"{p}/Cargo.toml"))
SOURCES = [source for source in SOURCES if "target" not in source.relative_to(ROOT).parts]
USE = re.compile(r"^ *(?:pub\S* )?use ([^;]*);", re.MULTILINE)


def flatten(tree):
    """Turns `a::{b, c::{d, e}}` into a::b, a::c::d and a::c::e."""

    def distribute(group):
        return ",".join(group[1] + item for item in group[2].split(",") if item)

    tree = re.sub(r" as \w+|\s", "", tree)
    while "{" in tree:
        tree = re.sub(r"([\w:]*)\{([^{}]*)\}", distribute, tree)
    return tree.split(",")


def paths_in(file):
    code = re.sub(r"//.*", "", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]
    imported = [path for tree in re.findall(USE, code) for path in flatten(tree)]
    return imported + re.findall(r"\b(?:crate|super)(?:::\w+)+", code)


def absolute(path, module):
    parts = tuple(path.split("::"))
    if parts[0] == "crate":
        return parts[1:]
    while parts and parts[0] == "super":
        module, parts = module[:-1], parts[1:]
    return module + parts


def find_cycle(source):
    paths = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        module = tuple(part for part in parts if part not in ("mod", "lib", "main"))
        if not {"tests", "scenarios"} & set(module):
            paths[module] = [absolute(path, module) for path in paths_in(file)]
    # `pub use child::Item` makes `parent::Item` another name for it.
    aliases = {(*module, path[-1]): path for module in paths for path in paths[module] if path}

    imports = defaultdict(set)
    for module in paths:
        for path in paths[module]:
            target = path if path in paths else aliases.get(path, path)
            pairs = enumerate(zip(module, target, strict=False), start=1)
            depth = next((depth for depth, (a, b) in pairs if a != b), None)
            if depth and target[:depth] in paths:
                imports[module[:depth]].add(target[:depth])
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return " <- ".join("::".join(module) for module in error.args[1])
    return None


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.parent.name)
def test_no_modules_import_each_other(source):
    assert find_cycle(source) is None


def test_a_cycle_through_a_reexport_is_found(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "lib.rs").write_text("mod a;\nmod b;\npub use a::A;")
    (tmp_path / "a.rs").write_text("use crate::{b::{c::C}};")
    (tmp_path / "b/mod.rs").write_text("mod c;")
    (tmp_path / "b/c.rs").write_text("use crate::A;")
    assert find_cycle(tmp_path) in ("a <- b <- a", "b <- a <- b")
