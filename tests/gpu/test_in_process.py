"""`torch_nvtx.profile()` on a real GPU. CUPTI sees nothing of the simulation."""

import torch

from support import processes
from support.reports import assert_adds_up, named
from torch_nvtx import report

if torch.cuda.is_available():

    def test_a_block_gets_gpu_time_again_and_again(tmp_path):
        text = """
            import torch, torch_nvtx
            from support.patient_exit import wait_for_autograd_at_exit
            wait_for_autograd_at_exit()
            model, x = torch.nn.Linear(512, 512).cuda(), torch.ones(512, 512, device="cuda")
            optimizer = torch.optim.SGD(model.parameters(), 0.0)
            for name in "ab":
                with torch_nvtx.profile() as run:
                    for _ in range(3):
                        model(x).sum().backward(), optimizer.step()
                run.save(f"{name}.json")
        """
        processes.python(processes.script(tmp_path, text), cwd=tmp_path)
        for result in map(report.read, (tmp_path / "a.json", tmp_path / "b.json")):
            assert_adds_up(result)
            assert (result.clock, result.steps) == ("gpu", 3)
            assert named(result, "Linear").backward.gpu_ns > 0
            assert result.ranks[0].devices[0].name == torch.cuda.get_device_name()
