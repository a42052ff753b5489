"""Custom operators in recipes, and the example's script."""

import numpy as np
import onnx
import pytest
from onnx import helper

from examples.depthwise.rewrite import fuse
from ortbuild.sources.custom import copy_custom_ops
from ortbuild.util.errors import InputError
from tests.recipe_support import EXTENDS, plan_of, problems_of, write
from tests.references import networks

MINE = '[custom_ops.mine]\nsources = ["ops/src/My Op.CPP", "ops\\\\inc\\\\op.h"]\nfunction = "RegisterMine"\n'


@pytest.fixture
def recipe(tmp_path):
    for name in ("src/My Op.CPP", "inc/op.h", "a;b.c"):
        write(tmp_path / "ops" / name, name)
    return lambda text: write(tmp_path / "r.toml", EXTENDS + text)


def test_they_bring_a_feature_a_patch_and_their_files(recipe, tmp_path):
    plan = plan_of(recipe=recipe(MINE), features=("minimal",))
    assert plan.variant == "linux-x86_64-cpu-custom-ops-minimal"
    assert plan.cmake["onnxruntime_MINIMAL_BUILD_CUSTOM_OPS"] == "ON"
    assert "built-in-custom-operators.patch" in [patch.name for patch in plan.patches]
    copy_custom_ops(plan, tmp_path / "src")
    assert (tmp_path / "src/custom_ops/mine/src/My Op.cpp").read_text() == "src/My Op.CPP"
    assert (tmp_path / "src/custom_ops/_registry/functions.inc").read_text() == "REGISTER(RegisterMine)\n"
    write(tmp_path / "ops/inc/op.h", "edited")
    assert plan_of(recipe=recipe(MINE)).custom_ops != plan.custom_ops
    with pytest.raises(InputError, match="changed during this run"):
        copy_custom_ops(plan, tmp_path / "src")


def test_a_condition_or_a_flag_leaves_them_out(recipe):
    for_wasm = recipe(MINE + 'when.platforms = ["wasm"]\n')
    assert plan_of(recipe=for_wasm, platform="wasm").custom_ops
    for plan in (
        plan_of(recipe=for_wasm),
        plan_of(recipe=for_wasm, platform="wasm", no_features=("custom-ops",)),
    ):
        assert (plan.custom_ops, plan.features) == ((), ())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MINE.replace("My Op", "Absent"), "There is no file"),
        (MINE.replace('"ops/src/My Op.CPP", ', ""), "None of these is a C or C++ file"),
        (MINE.replace("RegisterMine", "f); evil("), "is not a C function"),
        (MINE.replace("src/My Op.CPP", "a;b.c"), "special characters"),
        (MINE + MINE.replace("mine", "other"), "Several sets"),
        ('features = ["custom-ops"]\n', "has no custom operators"),
    ],
)
def test_a_mistake_is_named(recipe, text, words):
    assert words in problems_of(recipe=recipe(text))[0].message


def operators(model):
    return [node.op_type for node in model.graph.node]


def test_the_script_fuses_the_pairs_with_stride_one_and_keeps_their_shapes():
    fused, count = fuse(networks.mobilenet())
    assert (count, operators(fused).count("DepthwiseConvRelu"), operators(fused).count("Relu")) == (9, 9, 18)
    onnx.checker.check_model(onnx.shape_inference.infer_shapes(fused))
    shapes = {value.name: value.type.tensor_type.shape for value in fused.graph.value_info}
    assert [size.dim_value for size in shapes["r1"].dim] == [1, 32, 112, 112]
    assert fuse(fused)[1] == 0


def test_the_script_gives_a_convolution_without_a_bias_one_of_zeros():
    model = networks.depthwise((1, 3, 4, 4))
    del model.graph.node[0].input[2]
    fused = fuse(model)[0]
    assert fused.graph.node[0].input[2] == fused.graph.initializer[-1].name
    assert np.array_equal(onnx.numpy_helper.to_array(fused.graph.initializer[-1]), [0, 0, 0])


@pytest.mark.parametrize(
    "change",
    [
        lambda graph: graph.output.append(helper.make_empty_tensor_value_info("c0")),
        lambda graph: graph.input.append(helper.make_tensor_value_info("w0", 1, (3, 1, 3, 3))),
        lambda graph: graph.node[0].attribute.append(helper.make_attribute("dilations", [2, 2])),
        lambda graph: graph.node[0].attribute.remove(helper.make_attribute("pads", [1] * 4)),
    ],
)
def test_the_script_leaves_what_would_change_the_answers(change):
    model = networks.depthwise((1, 3, 8, 8))
    change(model.graph)
    assert operators(fuse(model)[0]) == ["Conv", "Relu"]
