"""Runs programs of launches, streams' waits and syncs, and writes what torch.profiler would see.

It shares no code with the replay. Times are microseconds.
"""

from collections import defaultdict

from .torch_traces import TorchTrace

LATENCY = 5  # from the end of a launch to the start of its kernel on an idle stream
STEPS = 4


class Machine(TorchTrace):
    def __init__(self, has_syncs=True):
        super().__init__()
        self._has_syncs, self._free, self._recorded = has_syncs, defaultdict(int), {}

    def _call(self, name, until=0, sync=None):
        link, start = next(self._launches), self.now + 1
        self.now = max(start, until) + 2
        self.add("cuda_runtime", name, start, self.now - start, {"correlation": link})
        if sync:
            self.add("cuda_sync", name, start, 1, {"correlation": link, "device": 0} | sync, pid=0)
        return link

    def cpu(self, length):
        self.now += length

    def launch(self, length, stream=7, name="kernel"):
        link = self._call("cudaLaunchKernel")
        start = max(self.now + LATENCY, self._free[stream] + 1)
        self._free[stream] = start + length
        arguments = {"correlation": link, "device": 0, "stream": stream}
        self.add("kernel", name, start, length, arguments, pid=0, tid=stream)

    def record(self, event, stream):
        link = self._call("cudaEventRecord")
        about = {"wait_on_stream": stream, "wait_on_cuda_event_record_corr_id": link}
        self._recorded[event] = self._free[stream], about

    def stream_wait(self, event, stream):
        if event in self._recorded:
            time, about = self._recorded[event]
            kind = {"cuda_sync_kind": "Stream Wait Event", "stream": stream}
            self._call("cudaStreamWaitEvent", sync=about | kind)
            self._free[stream] = max(self._free[stream], time)

    def sync_event(self, event):
        if self._has_syncs and event in self._recorded:
            time, about = self._recorded[event]
            self._call("cudaEventSynchronize", time, about | {"cuda_sync_kind": "Event Sync"})

    def sync_stream(self, stream=7):
        if self._has_syncs:
            about = {"cuda_sync_kind": "Stream Sync", "stream": stream}
            self._call("cudaStreamSynchronize", self._free[stream], about)

    def sync_device(self):
        if self._has_syncs:
            self._call("cudaDeviceSynchronize", max(self._free.values(), default=0))


def run(path, layers, faster=None, has_syncs=True):
    """Each layer is a list of Machine's calls. Returns the mean step, until its work is done."""
    machine = Machine(has_syncs)
    began = machine.now
    for step in range(STEPS):
        with machine.step(step):
            for name, calls in layers.items():
                with machine.module(name):
                    for call, *arguments in calls:
                        if call in ("cpu", "launch"):
                            arguments[0] = round(arguments[0] / (faster or {}).get(name, 1))
                        getattr(machine, call)(*arguments)
    path.write_text(machine.text())
    return (max(event["ts"] + event["dur"] for event in machine.events) - began) / STEPS


def random_layers(generator):
    def call():
        length, event = generator.randrange(600, 30_000), generator.randrange(2)
        stream = generator.choice([7, 7, 20, 24])
        weights = {
            ("launch", length, stream): 10,
            ("cpu", length // 2): 4,
            ("record", event, stream): 3,
            ("stream_wait", event, stream): 4,
            ("sync_event", event): 0.7,
            ("sync_stream", stream): 0.7,
            ("sync_device",): 0.3,
        }
        return generator.choices([*weights], [*weights.values()])[0]

    return {f"Part_{at}": [("launch", 900), *(call() for _ in range(6))] for at in range(4)}
