"""Every dependency is used. An unused one would only lengthen the first build."""

import re
import tomllib

import pytest

from harness import ROOT

WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
# Packages whose library has another name.
LIBRARY_NAMES = {"md-5": "md5"}


def declared(member, table):
    return set(tomllib.loads((ROOT / member / "Cargo.toml").read_text()).get(table, {}))


def unused(member, table, directories):
    files = [file for name in directories for file in (ROOT / member / name).rglob("*.rs")]
    code = re.sub(r"//.*", "", "\n".join(file.read_text() for file in files))

    def is_used(package):
        library = LIBRARY_NAMES.get(package, package.replace("-", "_"))
        return re.search(rf'(?<!::)\b{library}(::|;| as )|with = "{library}', code)

    return {package for package in declared(member, table) if not is_used(package)}


@pytest.mark.parametrize("member", WORKSPACE["members"])
def test_a_crate_uses_all_its_dependencies(member):
    assert not unused(member, "dependencies", ["src"])
    assert not unused(member, "dev-dependencies", ["src", "tests", "benches"])


def test_the_workspace_lists_only_what_some_crate_depends_on():
    used = set()
    for member in WORKSPACE["members"]:
        used |= declared(member, "dependencies") | declared(member, "dev-dependencies")
    assert set(WORKSPACE["dependencies"]) == used
