"""The examples of docs/recipes.md, run as they are printed."""

import re
import sys

import pytest

from harness import ROOT

PAGE = (ROOT / "docs/recipes.md").read_text()
OPENING, *EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
PRINTED = ["config is now", "fencing token", "holding", "id 0", "2 goes to 10.0.0.7:8000"]


@pytest.mark.parametrize(
    ("example", "printed"), [*zip(EXAMPLES, PRINTED, strict=True)], ids=PRINTED
)
def test_an_example(rig, server, example, printed):
    script = OPENING.replace("127.0.0.1:2181", server.address) + example
    assert printed in rig.run(sys.executable, "-c", script).stdout
