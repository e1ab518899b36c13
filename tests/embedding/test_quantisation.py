"""The int8 graph is close to the float one, and its rounding keeps what it promises."""

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.signal
import timm
import torch
from torch import nn

from ferryman.embedding.fast import relative_error
from ferryman.embedding.onnx_sessions import session_for
from ferryman.embedding.quantisation import quantised
from ferryman.embedding.rounding import balanced, channel_scales, rounded_convolution
from ferryman.encoders.programs import onnx_graph


def converted(network, inputs):
    """The int8 graph from half of the inputs, and its error on the other half."""
    calibration, check = inputs.chunk(2)
    graph = quantised(onnx_graph(network, inputs[:1]), [*calibration[:, None].numpy()])
    onnx.checker.check_model(graph)
    session = session_for(graph.SerializeToString())
    feeds = ({session.get_inputs()[0].name: each} for each in check[:, None].numpy())
    found = np.concatenate([session.run(None, feed)[0] for feed in feeds])
    return graph, relative_error({"": network(check).detach().numpy()}, {"": found})


def smooth_images(n, side):
    return nn.functional.interpolate(torch.rand(n, 3, 3, 3), (side, side), mode="bilinear")


def test_balanced_rounding_has_errors_that_cancel():
    weights = np.random.default_rng(0).normal(size=(5, 40, 3, 3)) * 15
    errors = balanced(weights) - weights
    assert np.abs(errors).max() < 1 and np.abs(errors.sum(axis=(1, 2, 3))).max() <= 0.5
    assert np.abs(errors.sum(axis=(2, 3))).max() < 1


@pytest.mark.parametrize("padded", [False, True])
def test_the_shift_restores_each_channels_mean(padded):
    rng = np.random.default_rng(0)
    weights, maps = rng.normal(size=(4, 6, 3, 3)).astype("f"), rng.random((6, 4, 4), "f")
    rounded = rounded_convolution(weights, np.zeros(4), maps, padded)
    given = np.pad(maps, [(0, 0), *[(int(padded),) * 2] * 2])
    exact, coarse = (
        np.array([scipy.signal.correlate(given, kernel, "valid").mean() for kernel in each])
        for each in (weights, rounded.levels * rounded.steps[:, None, None, None])
    )
    assert np.abs(coarse - exact).max() > 1e-4
    np.testing.assert_allclose(coarse + rounded.shift, exact, atol=1e-5)


def test_channel_scales_undo_a_rescaled_channel():
    rng = np.random.default_rng(0)
    weights, largest, factors = rng.normal(size=(9, 3)), np.ones(3), np.array([1, 8, 0.5])
    found = channel_scales(weights / factors, largest * factors)
    np.testing.assert_allclose(found, channel_scales(weights, largest) * factors)


def test_a_filter_that_is_only_a_bias_keeps_it():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1, bias=False), nn.Flatten())
    network[0].weight.data[0], network[0].bias.data[0] = 1e-12, 0.5
    assert converted(network, smooth_images(64, 8))[1] < 0.05


def test_a_large_channel_of_tokens_leaves_the_others_their_levels():
    torch.manual_seed(0)
    network, tokens = nn.Sequential(nn.Linear(16, 8), nn.Flatten()), torch.randn(32, 20, 16)
    tokens[..., 0] *= 50
    network[0].weight.data[:, 0] /= 50
    assert converted(network, tokens)[1] < 0.03


@pytest.mark.parametrize("name", ["test_resnet", "mobilenetv2_035"])
def test_the_runtime_runs_every_convolution_in_int8(name, tmp_path):
    torch.manual_seed(0)
    network, images = timm.create_model(name, num_classes=0), smooth_images(16, 32)
    graph, _ = converted(network.eval(), images)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(graph.SerializeToString(), options)
    kinds = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert "QLinearConv" in kinds and not kinds & {"Conv", "FusedConv"}
