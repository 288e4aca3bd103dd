"""The forms of slices, resizing and norms that torch's exporter does not write."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import Sketch, layers, run_onnxruntime

import signbit
from signbit import SignbitError
from signbit.graph import reference

X = np.random.default_rng(0).standard_normal((2, 8, 6, 10), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((8, 2, 3, 2))


def assert_as_in_onnxruntime(write, imported, opset=18):
    s = Sketch(*X.shape[1:], opset=opset)
    write(s)
    model = s.model()
    found = reference.run(imported(model), X)
    np.testing.assert_allclose(found, run_onnxruntime(model, X), atol=1e-5, strict=True)


def split(s, *inputs, **attributes):
    first = s.Split("x", *inputs, **attributes)
    s.graph.node[-1].output.extend(["second", "third"])
    return s.Concat("third", first, axis=attributes["axis"])


FORMS = {
    "backward slice": (18, lambda s: s.Slice("x", [-2, 0], [-(2**63), 99], [3, 1], [-3, 2])),
    "slice by attributes": (9, lambda s: s.Slice("x", starts=[0, 1], ends=[2**31, -1])),
    "uneven split": (18, lambda s: split(s, axis=1, num_outputs=3)),
    "split by attribute": (11, lambda s: split(s, axis=-1, split=[1, 2, 7])),
    "gather by a matrix": (18, lambda s: s.Gather("x", [[0, -1], [3, 3]], axis=2)),
    "expand": (18, lambda s: s.Expand(s.ReduceMean("x", [1]), [3, 1, 1])),
    "depth first": (18, lambda s: s.DepthToSpace("x", blocksize=2)),
    "channels first": (18, lambda s: s.DepthToSpace("x", blocksize=2, mode="CRD")),
    "space to depth": (18, lambda s: s.SpaceToDepth("x", blocksize=2)),
    "old upsample": (7, lambda s: s.Upsample("x", scales=[1.0, 1.0, 2.0, 3.0])),
    "old linear": (9, lambda s: s.Upsample("x", [1, 1, 2, 1.5], mode="linear")),
    "old resize": (10, lambda s: s.Resize("x", [1, 1, 1.5, 2.0])),
    "channels last": (18, lambda s: s.Resize("x", "", [1, 2.0, 2, 1], mode="linear")),
    "named axes": (18, lambda s: s.Resize("x", "", "", [4, 9], axes=[3, 2], mode="linear")),
    "l1": (18, lambda s: s.LpNormalization("x", p=1, axis=1)),
    "l2": (18, lambda s: s.LpNormalization("x")),
    "rms": (23, lambda s: s.RMSNormalization("x", X[0, 0], axis=2)),
    "three maxima": (18, lambda s: s.Max(0.5, "x", s.Neg("x"))),
    "uneven pads": (
        18,
        lambda s: s.ConvTranspose(
            "x", WEIGHTS, X[0, 0, 0, :4], strides=[2, 3], pads=[2, 0, 0, 1], group=2
        ),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_what_onnxruntime_does(name, imported):
    assert_as_in_onnxruntime(FORMS[name][1], imported, FORMS[name][0])


@pytest.mark.parametrize("how", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    "mode", ["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
)
def test_every_way_to_resize(how, mode, imported):
    options = {"mode": mode} if mode == "linear" else {"nearest_mode": mode}
    options |= {"coordinate_transformation_mode": how, "axes": [2, 3]}
    for given in ([[2.0, 1.1]], [[0.5, 1.75]], ["", [9, 4]]):
        assert_as_in_onnxruntime(
            lambda s, given=given: s.Resize("x", "", *given, **options), imported
        )


REFUSALS = {
    "leave the batch": lambda s: s.Slice("x", [1], [9], [0]),
    "some of the 8 places": lambda s: s.Gather("x", [8], axis=1),
    "past the limit": lambda s: s.Tile("x", [1, 1, 1, 2**40]),
    "indices along an axis": lambda s: s.Resize("x", "", [1, 1, 1, 1e9]),
    "mode 'cubic'": lambda s: s.Resize("x", "", [1, 1, 2.0, 2], mode="cubic"),
    "do not fill blocks": lambda s: s.DepthToSpace("x", blocksize=3),
    "cannot split": lambda s: split(s, [1, 1, 1], axis=1),
    "explicit pads": lambda s: s.ConvTranspose("x", WEIGHTS, auto_pad="SAME_UPPER"),
    "positions in a block": lambda s: s.ConvTranspose("x", WEIGHTS, strides=[999, 999]),
    "do not broadcast": lambda s: s.Mul("x", s.Slice("x", [0], [2], [1])),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(reason, imported):
    s = Sketch(*X.shape[1:], opset=18)
    REFUSALS[reason](s)
    with pytest.raises(SignbitError, match=reason):
        imported(s.model())


def test_several_ports_keep_the_files_names(imported):
    s = Sketch(3)
    s.graph.input.append(helper.make_tensor_value_info("0", 1, ["N", 3]))
    s.Neg(hidden := s.Mul("x", "0"))
    model = s.model()
    model.graph.output.append(helper.make_tensor_value_info(hidden, 1, None))
    loaded, (a, b) = signbit.Model(imported(model)), X[:, :2, 0, :3]
    assert (list(loaded.inputs), list(loaded.outputs)) == (["x", "0"], ["Neg_1", "Mul_0"])
    np.testing.assert_equal(loaded(a, b), (-a * b, a * b))


def test_a_published_super_resolution_model(shared):
    model = signbit.load(shared / "models/espcn.onnx")
    with np.load(shared / "models/espcn.npz") as expected:
        errors = np.abs(model(expected["x"]) - expected["y"])
    # A few pixels lie halfway between two of the 256 levels, where the source's sums round.
    assert errors.max() < 1.01 / 255 and (errors > 1e-6).mean() < 1e-4
    assert not any("float" in operands for operands in layers(model.graph)[1:])
