import os

import pytest

pytest.register_assert_rewrite("harness")

from harness.process import OFFLINE  # noqa: E402

os.environ.update(OFFLINE)
