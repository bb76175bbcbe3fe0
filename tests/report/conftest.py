import pytest

from support.exports import Export
from support.reports import assert_adds_up
from torch_nvtx import report


@pytest.fixture
def export():
    return Export()


@pytest.fixture
def read(export, tmp_path):
    """Save the export and read it. Whatever it holds, all GPU time must be accounted for."""

    def read(**options):
        path = tmp_path / "export.sqlite"
        result = report.read(path if path.exists() else export.save(path), **options)
        cells = [cell for row in result.rows for cell in (row.forward, row.recompute, row.backward)]
        owned = sum(cell.gpu_own_ns or 0 for cell in cells if cell)
        assert owned + result.gpu_unattributed_ns == result.gpu_ns
        assert_adds_up(result)
        for kind in result.kinds:
            assert_adds_up(report.read(path, **options | {"kind": kind.name}))
        return result

    return read
