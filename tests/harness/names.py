"""Host names under `.test`, which only programs started with `env` can look up."""

from pathlib import Path

from harness.rig import Rig


class Names:
    def __init__(self, rig: Rig) -> None:
        self._directory = rig.new_directory("names")
        library = self._directory / "names.so"
        source = Path(__file__).with_name("names.c")
        rig.run("cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", library, source)
        self.env = {"LD_PRELOAD": str(library), "TEST_NAMES": str(self._directory)}

    def point(self, name: str, *addresses: str) -> None:
        """With no address the lookup fails, and with "hang" it never ends."""
        draft = self._directory / "draft"
        draft.write_text(" ".join(addresses))
        draft.replace(self._directory / name)
