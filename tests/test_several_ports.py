"""Several inputs and outputs, and packed bits: in Python, files, the command line, C and Node."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from toolchains import TOOLCHAINS, call

import signbit
from signbit import SignbitError, cli, export, nn

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(256, size=(5, 3, 4, 4), dtype=np.uint8)
MASK = np.float32(RANDOM.integers(-8, 9, (5, 1, 4, 4)) / 4)

FORMS = {
    "tuple": lambda a, b: (a, b),
    "dict": lambda a, b: {"maps": a, "hash code": b},
    "nested": lambda a, b: {"levels": (a, a), "__proto__": {"code": b}},
    "tuple of one": lambda a, b: (b,),
    "bare": lambda a, b: b,
}


class Net(torch.nn.Module):
    def __init__(self, form="dict"):
        super().__init__()
        torch.manual_seed(0)
        self.form, self.sign = FORMS[form], nn.Sign()
        self.conv = nn.BinaryConv2d(3, 6, 3, padding=1, binarize_input=False)
        self.code = nn.BinaryLinear(96, 21)

    def forward(self, image, mask):
        maps = self.conv(image) * mask
        return self.form(maps, self.sign(self.code(maps.flatten(1))))


def outputs_of(net):
    with torch.no_grad():
        result = net(torch.tensor(IMAGE).float(), torch.tensor(MASK))
    return torch.utils._pytree.tree_map(torch.Tensor.numpy, result)


def assert_same(found, expected):
    assert type(found) is type(expected)
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("form", FORMS)
def test_outputs_come_back_in_their_form_from_every_file(form, tmp_path):
    net = Net(form)
    model = signbit.freeze(net, (IMAGE, MASK))
    assert_same(model(IMAGE, MASK), outputs_of(net))
    for target in ("safetensors", "onnx", "qonnx"):
        (path,) = export.write(model, target, tmp_path / target).files
        loaded = signbit.load(path)
        assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
        assert_same(loaded(IMAGE, MASK), outputs_of(net))


def test_ports_are_named_and_follow_training():
    net = Net()
    model = signbit.freeze(net, (IMAGE, MASK), classes={"maps": "abcdef"})
    assert model.inputs == {"image": ((3, 4, 4), np.uint8, ()), "mask": ((1, 4, 4), np.float32, ())}
    net.code.weight.data.neg_()
    model.update(net)
    assert_same(model(IMAGE, MASK), outputs_of(net))
    assert model.outputs["maps"].labels == tuple("abcdef")


def test_packed_bits_are_numpys_with_the_lowest_first(tmp_path):
    net = Net()
    model = signbit.freeze(net, (IMAGE, MASK)).with_packed_bits()
    net.code.weight.data.neg_()
    model.update(net)
    expected = outputs_of(net)
    expected["hash code"] = np.packbits(expected["hash code"] > 0, axis=1, bitorder="little")
    (path,) = export.write(model, "onnx", tmp_path).files
    _, code = onnxruntime.InferenceSession(path).run(None, {"image": IMAGE, "mask": MASK})
    for found in (
        code,
        model(IMAGE, MASK)["hash code"],
        signbit.load(path)(IMAGE, MASK)["hash code"],
    ):
        np.testing.assert_array_equal(found, expected["hash code"], strict=True)


def test_a_mask_packs_too_and_scores_do_not():
    class Positive(torch.nn.Module):
        def forward(self, x):
            return (x > 0).float()

    packed = signbit.freeze(Positive(), MASK).with_packed_bits()(MASK)
    np.testing.assert_array_equal(packed, np.packbits(MASK.reshape(5, -1) > 0, 1, "little"))
    with pytest.raises(SignbitError, match="no output of the model is a sign"):
        signbit.freeze(torch.nn.ReLU(), MASK).with_packed_bits()


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda a, b: (a, None), "holds a NoneType"),
        (lambda a, b: (a, torch.ones(2)), "does not follow from its input"),
        (lambda a, b: {1: a}, "must be strings"),
        (lambda a, b: (a, ()), "holds an empty tuple"),
    ],
)
def test_other_results_are_refused(form, cause):
    net = Net()
    net.form = form
    with pytest.raises(SignbitError, match=cause):
        signbit.freeze(net, (IMAGE, MASK))


def test_the_command_line(tmp_path, capsys, monkeypatch):
    def command(line):
        with pytest.raises(SystemExit) as exit:
            cli.main(line.split())
        return exit.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    signbit.freeze(Net(), (IMAGE, MASK)).save("net.safetensors")
    np.savez("both.npz", mask=MASK, image=IMAGE), np.save("a.npy", IMAGE), np.save("b.npy", MASK)
    for files in ("both.npz", "a.npy b.npy"):
        assert command(f"run net.safetensors {files} --out out.npz --overwrite")[0] == 0
        assert_same(dict(np.load("out.npz")), outputs_of(Net()))
    for line, words in {
        "summary net.safetensors": "image uint8 3x4x4, mask float32 1x4x4, maps 6x4x4",
        "run net.safetensors both.npz --out out.npz": "pass --overwrite",
        "run net.safetensors out.npz --out new.npz": "has no array 'image'",
        "run net.safetensors a.npy --out new.npz": "takes 2 inputs",
        "run net.safetensors both.npz --out bits.npz --packed-bits": "hash code uint8 5x3",
        "predict net.safetensors a.npy": "signbit run",
    }.items():
        assert words in command(line)[1]


def test_a_c_program_passes_each_port_by_its_name(tmp_path, missing):
    tools, model = TOOLCHAINS["c"].require(missing), signbit.freeze(Net(), (IMAGE, MASK))
    model = model.with_packed_bits()
    tools.export(model, tmp_path)
    image, mask = (str(x[0].ravel().tolist())[1:-1] for x in (IMAGE, MASK))
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "net.h"
        static const uint8_t image[NET_INPUT_IMAGE_SIZE] = {{{image}}};
        static const float mask[NET_INPUT_MASK_SIZE] = {{{mask}}};
        static float maps[NET_OUTPUT_MAPS_SIZE];
        static uint8_t code[NET_OUTPUT_HASH_CODE_SIZE];
        static uint64_t workspace[NET_WORKSPACE_BYTES / 8];
        int main(void) {{
            net_run(image, mask, maps, code, workspace);
            printf("[%f, %d, %d, %d]", maps[7], code[0], code[1], code[2]);
        }}
    """)
    maps, code = model(IMAGE, MASK).values()
    assert json.loads(tools.run(tmp_path, "main.c", "net.c")) == [maps.flat[7], *code[0]]


def test_javascript_returns_the_same_form(tmp_path, missing):
    tools = TOOLCHAINS["wasm"].require(missing)
    model = signbit.freeze(Net("nested"), (IMAGE, MASK)).with_packed_bits()
    assert "passed" in tools.self_test(tmp_path, tools.export(model, tmp_path))
    (tmp_path / "main.mjs").write_text(f"""
        import {{ load }} from "./net.mjs";
        const result = (await load()).run({IMAGE[0].ravel().tolist()}, {MASK[0].ravel().tolist()});
        console.log(JSON.stringify(result, (_, x) => (ArrayBuffer.isView(x) ? [...x] : x)));
    """)
    expected = torch.utils._pytree.tree_map(lambda x: x[0].ravel().tolist(), model(IMAGE, MASK))
    assert json.loads(call("node", "main.mjs", folder=tmp_path)) == json.loads(json.dumps(expected))
