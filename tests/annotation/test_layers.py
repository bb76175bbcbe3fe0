import copy
import gc
import inspect
import io
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import torch_nvtx
from support import ROOT
from support.isolation import stopped_session
from support.models import Layer, Net, assert_identical, assert_probes_pair, inputs, stack
from torch_nvtx import NvtxModule, instrument
from torch_nvtx._layers import call_hook


def tree():
    return Net(
        lambda net, x: net.head(net.blocks(x)), "head", blocks=nn.Sequential(stack(), nn.ReLU())
    )


ALL = [
    "Net",
    "Net.blocks",
    "Net.blocks.0",
    "Net.blocks.0.0",
    "Net.blocks.0.1",
    "Net.blocks.1",
    "Net.head",
]


def forward_names(record, model):
    with record() as trace:
        model(inputs())
    return trace.names("Forward")


@pytest.fixture(params=["slot", "public hooks"])
def hook_point(request, monkeypatch):
    if request.param == "public hooks":
        with stopped_session():
            monkeypatch.setattr(call_hook, "_code_that_reads_the_slot", lambda: None)
    yield
    with stopped_session():
        monkeypatch.undo()


def test_every_layer_in_both_directions(record, hook_point):
    model = tree()
    with record() as trace, instrument(model):
        model(inputs()).sum().backward()
    assert trace.names("Forward") == ALL
    assert sorted(trace.names("Gradient")) == sorted(ALL)
    assert trace.path(trace.one("Gradient", "Net.blocks.0.0")) == ALL[:3]
    assert_probes_pair(trace)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"max_depth": 0}, ["Net"]),
        ({"max_depth": 1, "name": "m"}, ["m", "m.blocks", "m.head"]),
        ({"include": "blocks.0.*"}, ["Net.blocks.0.0", "Net.blocks.0.1"]),
        ({"include": [nn.ReLU, "Net.head"]}, ["Net.blocks.1", "Net.head"]),
        ({"exclude": [nn.Linear, "blocks"]}, ["Net", "Net.blocks.0", "Net.blocks.1"]),
    ],
)
def test_filters(record, options, names):
    model = tree()
    with instrument(model, **options):
        assert forward_names(record, model) == names


def test_shapes_go_in_a_mark(record):
    model = Net(lambda net, x, extra: x)
    with record() as trace, instrument(model, record_shapes=True):
        model(inputs(), extra={"mask": [torch.ones(2)], "text": "a"})
    (mark,) = trace.marks("Forward")
    assert (mark.name, trace.path(mark)) == ("sizes = [[3, 4], [2]]", ["Net"])


def test_the_first_name_holds_until_every_handle_is_removed(record):
    model = Layer()
    first, second = instrument(model, "first"), instrument(model, "second")
    assert forward_names(record, model) == ["first"]
    first.remove()
    first.remove()
    assert forward_names(record, model) == ["first"]
    second.remove()
    assert forward_names(record, model) == []


def test_a_second_root_of_one_class_is_numbered(record):
    student, teacher = Layer(), Layer()
    with instrument(student), instrument(teacher):
        assert forward_names(record, lambda x: teacher(student(x))) == ["Layer", "Layer#2"]


def test_wrappers_are_left_out_by_type_and_not_by_name(record):
    model = nn.DataParallel(Net(lambda net, x: net.module(x), module=checkpoint_wrapper(Layer())))
    model.device_ids = []
    with instrument(model):
        assert forward_names(record, model) == ["Net", "Net.module"]


def test_a_layer_that_is_added_later(record):
    model = stack(1)
    with instrument(model):
        model.append(nn.ReLU())
        model[0] = nn.Tanh()
        assert forward_names(record, model) == ["Sequential", "Sequential.0", "Sequential.1"]


@pytest.mark.parametrize(
    "edit",
    [lambda model: model.pop(0), lambda model: model.insert(0, Layer())],
    ids=["pop", "insert"],
)
def test_layers_that_shift_with_no_hook_are_renamed_at_the_next_assignment(record, edit):
    model = stack(3)
    with instrument(model, "m"):
        edit(model)
        model.append(Layer())
        assert forward_names(record, model) == ["m", *(f"m.{i}" for i in range(len(model)))]


def test_a_layer_that_is_swapped_with_no_hook_is_named_when_it_is_called(record):
    model = Net(lambda net, x: net.layers[0](x), layers=nn.ModuleList([Layer()]))
    with torch_nvtx.emit_nvtx(ops=False):
        model(inputs())
        model.layers._modules["0"] = Layer()  # as quantization does
        assert forward_names(record, model) == ["Net", "Net.layers.0"]


def test_a_layer_that_moves_to_another_model_takes_its_new_name(record):
    first, second = Net(None, "head"), stack(0)
    with instrument(first), instrument(second, "second"):
        head = first.head
        del first.head
        assert forward_names(record, second.append(head)) == ["second", "second.0"]


def test_a_container_made_in_forward_leaves_nothing_behind():
    def body(net, x):
        net.temporary = nn.Sequential(net.a)
        return net.temporary(x)

    model = Net(body, "a")
    with instrument(model) as handle:
        [model(inputs()) for _ in range(20)]
        assert len(handle._tree.places[id(model.a)].also_held_by) == 1


def test_annotation_keeps_no_model_or_graph_alive():
    model = tree()
    with instrument(model):
        output = model(inputs())
        references = weakref.ref(model), weakref.ref(output)
        del model, output
        gc.collect()
        assert [reference() for reference in references] == [None, None]


def test_the_fused_transformer_kernel_still_runs(record):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    with record() as trace, instrument(layer), torch.no_grad(), torch_nvtx.emit_nvtx():
        layer(x)
    assert any("_transformer_encoder_layer_fwd" in name for name in trace.names(""))


def test_nvtx_module_is_the_model_in_every_way(record):
    plain = stack()
    model = NvtxModule(copy.deepcopy(plain), "net")
    assert isinstance(model, NvtxModule)
    assert not isinstance(plain, NvtxModule)
    assert list(model.state_dict()) == list(plain.state_dict())
    model.load_state_dict(plain.state_dict())
    plain.load_state_dict(model.state_dict())
    assert inspect.signature(model.forward) == inspect.signature(plain.forward)
    assert (len(model), model[1].in_features) == (2, 4)
    x = inputs()
    assert_identical(model(x), plain(x))
    assert forward_names(record, model) == ["net", "net.0", "net.1"]
    assert forward_names(record, model.forward) == ["net.0", "net.1"]
    assert forward_names(record, NvtxModule(plain, "alone", recurse=False)) == ["alone"]


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_copies_of_nvtx_module_keep_their_ranges_and_own_their_weights(record, duplicate):
    model = NvtxModule(stack(), "net")
    twin = duplicate(model)
    with record() as trace:
        twin(inputs()).sum().backward()
    assert trace.names("Forward") == ["net", "net.0", "net.1"]
    assert (model[0].weight.grad is None, twin[0].weight.grad is None) == (True, False)


def test_copies_of_an_instrumented_model_are_plain(record):
    model = stack()
    with instrument(model):
        assert b"torch_nvtx" not in pickle.dumps(model)
        assert forward_names(record, copy.deepcopy(model)) == []


def test_a_stored_pickle_of_format_1_loads(record):
    stored = pickle.loads((ROOT / "tests/stored/model-1.pickle").read_bytes())
    with record() as trace, stored["range"]:
        stored["end"](*stored["start"](stored["model"](inputs())))
    assert [event.name for event in trace.ranges()] == ["block", "net", "net.0", "region"]


def test_generate_keeps_layer_ranges(record):
    transformers = pytest.importorskip("transformers")

    config = transformers.GPT2Config(
        n_layer=1, n_embd=8, n_head=2, vocab_size=20, eos_token_id=None
    )
    model = NvtxModule(transformers.GPT2LMHeadModel(config).eval(), "gpt")
    with record() as trace:
        model.generate(torch.ones(1, 2, dtype=torch.long), max_new_tokens=3, pad_token_id=0)
    assert len(trace.ranges("Forward", "gpt.transformer.h.0.attn")) == 3


def test_a_data_parallel_replica_uses_its_own_parameters(record):
    model = Layer()
    with instrument(model, "net"):
        replica = model._replicate_for_data_parallel()
        replica.weight, replica.bias = torch.zeros(4, 4), torch.ones(4)
        assert_identical(replica(inputs()), torch.ones(3, 4))
        assert forward_names(record, replica) == ["net"]
