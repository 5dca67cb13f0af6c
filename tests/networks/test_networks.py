import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dqv.analysis.saliency import saliency_maps
from dqv.core.errors import UsageError
from dqv.core.randomness import fast_key_for
from dqv.core.types import Layout, Part
from dqv.networks import Model, build_model, layers
from dqv.networks.impala import Stage
from dqv.networks.kernels.convolution import convolve, stock_convolve
from dqv.networks.layouts import scale_outputs
from dqv.networks.noise import with_noise
from dqv.networks.peaks import Peaks
from dqv.networks.resolution import shrunk
from dqv.settings import Config, presets

PONG = Layout((Part((84, 84), "uint8", (0, 1)),), 6)
VECTOR = Layout((Part((3,), "float32"),), 4)
INPUT = (np.random.default_rng(0).normal(size=(5, 1, 3)).astype(np.float32),)


def pong_model(agent, preset="nature", **settings):
    config = Config(**{**presets.AGENTS[agent], **presets.PRESETS[preset]["atari"], **settings})
    return build_model(PONG, config)


def vector_model(**settings):
    return build_model(VECTOR, Config(hidden_sizes=(8, 8, 8), **settings))


@pytest.mark.parametrize(
    ("agents", "settings", "count"),
    [
        ("dqn ddqn", {}, 1_687_206),
        ("dqv dqv-max bc-dqv-max", {}, 3_371_847),
        ("hard-dqv", {}, 1_687_719),
        ("dueling-dqv", {"branch_after": 1}, 8_241_831),
        ("dueling-dqv", {"branch_after": 2}, 4_342_439),
        ("dueling-dqv", {"branch_after": 3}, 3_293_863),
        ("dueling-dqv dueling prioritized-dueling rdq", {}, 3_293_863),
        ("ddqn", {"preset": "single-clip"}, 77_984 + 3137 * 1024 + 1025 * 6),
    ],
)
def test_weight_counts_on_pong(agents, settings, count):
    assert {pong_model(agent, **settings).weight_count for agent in agents.split()} == {count}


@pytest.mark.parametrize(
    ("height", "width", "inputs", "outputs", "size", "stride"),
    [
        (84, 84, 4, 32, 8, 4),
        (20, 20, 32, 64, 4, 2),
        (9, 9, 64, 64, 3, 1),
        (10, 10, 4, 16, 3, 1),
        (25, 19, 3, 8, 6, 6),
        (39, 46, 3, 5, 8, 4),
    ],
)
def test_convolution_and_its_gradients_equal_the_stock_ones(
    height, width, inputs, outputs, size, stride
):
    rng = np.random.default_rng(0)
    images = rng.normal(size=(2, height, width, inputs)).astype(np.float32)
    kernel = rng.normal(size=(size, size, inputs, outputs)).astype(np.float32)

    def output_and_gradients(function):
        output, pull_back = jax.vjp(lambda x, k: function(x, k, stride), images, kernel)
        return output, *pull_back(jnp.cos(jnp.arange(output.size)).reshape(output.shape))

    ours, stock = (
        jax.jit(output_and_gradients, static_argnums=0)(f) for f in (convolve, stock_convolve)
    )
    for a, b in zip(ours, stock, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-3)


def test_peaks_and_their_gradients_equal_those_of_a_plain_maximum():
    rng = np.random.default_rng(0)
    layer, images = Peaks(3, 5, 4, rng), rng.normal(size=(6, 9, 12, 3)).astype(np.float32)

    def plain(layer, images):
        responses = stock_convolve(images, layer.weight, 1).reshape(6, -1, 5)
        height = jax.nn.relu(responses.max(axis=1) + layer.bias)
        row, column = jnp.unravel_index(responses.argmax(axis=1), (6, 9))
        coordinates = jnp.linspace(-2, 2, 6)[row], jnp.linspace(-2, 2, 9)[column]
        return jnp.concatenate([height, height * coordinates[0], height * coordinates[1]], axis=1)

    def loss(function, *arguments):
        return (jnp.sin(function(*arguments)) * np.arange(15)).mean()

    ours, expected = (
        jax.jit(jax.value_and_grad(loss, (1, 2)), static_argnums=0)(f, layer, images)
        for f in (Peaks.__call__, plain)
    )
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True):
        assert np.abs(b).max() > 0.01
        np.testing.assert_allclose(a, b, atol=1e-4)


@given(st.integers(2, 6), st.integers(2, 6))
def test_a_peak_is_as_high_wherever_its_object_is(row, column):
    rng = np.random.default_rng(0)
    layer, images = Peaks(1, 4, 3, rng), np.zeros((2, 10, 10, 1), np.float32)
    images[0, 4:6, 4:6] = images[1, row : row + 2, column : column + 2] = rng.random((2, 2, 1))
    heights = jax.jit(Peaks.__call__)(layer, images)[:, :4]
    assert heights.any()
    np.testing.assert_allclose(heights[0], heights[1], atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "expected"), [("uint8", [252, 1]), ("float32", [252.5, 0.25]), ("bool", [True, True])]
)
def test_shrinking_averages_squares_but_erases_no_object(dtype, expected):
    image = np.array([[251, 252, 0, 1, 9], [253, 254, 0, 0, 9], [9, 9, 9, 9, 9]], dtype)
    (small,) = shrunk((jnp.array(image)[None, ..., None],), (Part((1, 2, 1), dtype, (0, 1)),))
    assert (small.shape, small.dtype) == ((1, 1, 2, 1), dtype)
    assert small.ravel().tolist() == expected


def test_the_peaks_torso_values_full_and_stored_images_alike():
    parts = Part((25, 31, 3), "uint8", (0, 1)), Part((2, 13, 12), "float32", (1, 2))
    layout = Layout((*parts, *VECTOR.parts), 4)
    model = build_model(layout, Config(torso="peaks", frame_stack=2, normalize_observations=True))
    assert [part.shape for part in model.scaling.parts] == [(12, 15, 3), (2, 6, 6), (3,)]
    rng = np.random.default_rng(0)
    full = tuple(rng.integers(256, size=(5, 2, *p.shape)).astype(p.dtype) for p in layout.parts)
    q, stored_q = (
        jax.jit(Model.__call__)(model, x).q for x in (full, shrunk(full, model.scaling.parts))
    )
    assert np.ptp(q, axis=0).min() > 0
    np.testing.assert_allclose(q, stored_q, rtol=1e-4)


@pytest.mark.parametrize(
    ("part", "codes", "expected"),
    [
        # Twice the changes are 0.3 and −2.7, and the newest is 0. Each x becomes 3x / (|x| + 0.3).
        (Part((1, 1), "float32", (0, 1)), 0, [1.5, -2.7, 0]),
        (Part((1, 1), "float32", (0, 1)), 1, [1.5, -2.7, 0, 0, 6 / 2.3, 3 / 1.3]),
        (Part((1,), "float32"), 0, [1.2, 1.35, 0]),
    ],
    ids=["a pixel", "and whether its code is 0", "a vector stays as it is"],
)
def test_stacked_images_become_their_changes_and_the_newest(part, codes, expected):
    config = Config(torso="mlp", frame_stack=3, frame_differences=True, grid_codes=codes)
    model = build_model(Layout((part,), 2), config)
    frames = np.float32([1.2, 1.35, 0]).reshape(1, 3, *part.shape)
    seen = model.network.torsos[0].entry(model.inputs((frames,)))
    np.testing.assert_allclose(seen, [expected], rtol=1e-5)


def test_wide_layer_equals_a_plain_one():
    rng = np.random.default_rng(0)
    layer, x = layers.Hidden(512, 128, False, rng), rng.normal(size=(3, 512)).astype(np.float32)

    def plain(layer, x):
        return jax.nn.relu(x @ layer.weight.T + layer.bias)

    ours, expected = (
        jax.jit(jax.value_and_grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1)))(layer, x)
        for f in (layers.Hidden.__call__, plain)
    )
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_standardizing_and_its_gradient_equal_the_stock_ones():
    x = np.random.default_rng(0).normal(1, 2, size=(2, 3, 16)).astype(np.float32)
    ours, stock = (
        jax.value_and_grad(lambda x, f=f: (jnp.sin(f(x)) * np.arange(16)).sum())(x)
        for f in (layers.standardize, jax.nn.standardize)
    )
    for a, b in zip(ours, stock, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


def test_each_aggregation_has_its_defining_property():
    naive, by_max, by_mean = (
        vector_model(network="dueling", aggregation=name) for name in ("naive", "max", "mean")
    )
    np.testing.assert_allclose(by_max(INPUT).q.max(axis=1), by_max(INPUT).v, atol=1e-6)
    np.testing.assert_allclose(by_mean(INPUT).q.mean(axis=1), by_mean(INPUT).v, atol=1e-6)
    head = naive.network
    features = head.torso(INPUT)[-1]
    np.testing.assert_allclose(naive(INPUT).q, head.value(features) + head.stream(features))


def test_the_rescale_changes_the_torsos_gradient_and_nothing_else():
    plain, rescaled = (vector_model(network="dueling", rescale_gradient=x) for x in (False, True))
    np.testing.assert_array_equal(plain(INPUT).q, rescaled(INPUT).q)
    before, after = (
        jax.grad(lambda h: (h(INPUT).q ** 2).sum())(m.network) for m in (plain, rescaled)
    )
    for part, factor in ("torso", 0.5**0.5), ("stream", 1), ("value", 1):
        pairs = zip(*(jax.tree.leaves(getattr(g, part)) for g in (before, after)), strict=True)
        for a, b in pairs:
            assert np.abs(a).max() > 0
            np.testing.assert_allclose(b, factor * a, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("block", [1, 2])
def test_the_loss_of_a_branched_v_stops_at_its_branch(block):
    head = vector_model(network="branched", branch_after=block).network
    gradient = jax.grad(lambda head: head(INPUT).v.sum())(head)
    reached = [bool(np.any(layer.weight)) for layer in gradient.torso.blocks]
    assert reached == [True] * block + [False] * (2 - block)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(gradient.stream))


def test_a_branch_deeper_than_the_torso_is_refused():
    with pytest.raises(UsageError, match="Use at most 3"):
        pong_model("dueling-dqv", branch_after=4)


@pytest.mark.parametrize("network", ["single", "separate", "shared", "branched", "dueling"])
def test_scaling_the_outputs_scales_every_value(network):
    head = vector_model(network=network).network
    for a, b in zip(
        *map(jax.tree.leaves, (head(INPUT), scale_outputs(head, 3.0)(INPUT))), strict=True
    ):
        np.testing.assert_allclose(b, 3 * a, atol=1e-6)


def test_bfloat16_stays_close_to_float32():
    model = vector_model(layer_norm=True)
    coarse = dataclasses.replace(model, precision="bfloat16")(INPUT).q
    assert coarse.dtype == np.float32
    assert 0 < np.abs(coarse - model(INPUT).q).max() < 5e-3


@pytest.mark.parametrize("network", ["dueling", "separate"])
def test_saliency_equals_finite_differences(network):
    layout = Layout((Part((2, 5, 6), "float32", (1, 2)),), 3)
    model = build_model(layout, Config(network=network, hidden_sizes=(8,), frame_stack=2))
    stack = 100 * np.random.default_rng(0).random((1, 2, 2, 5, 6), np.float32)
    nudges = 0.05 * np.eye(stack.size, dtype=np.float32).reshape(-1, *stack.shape[1:])
    up, down = (
        jax.jit(Model.__call__)(model, (stack + nudges,)),
        jax.jit(Model.__call__)(model, (stack - nudges,)),
    )
    differences = up.v - down.v, (up.advantage - down.advantage)[:, 2]
    for heat, difference in zip(saliency_maps(model, (stack,), 2), differences, strict=True):
        expected = np.abs(difference / 0.1).reshape(4, 5, 6).max(axis=0)
        np.testing.assert_allclose(heat, expected, atol=0.02 * expected.max())


def test_an_impala_stage_and_its_gradients_equal_those_of_stock_operations():
    rng = np.random.default_rng(0)
    stage, images = Stage(3, 16, True, rng), rng.normal(size=(2, 7, 10, 3)).astype(np.float32)

    def stock(stage, x):
        def conv(layer, x):
            axes = "NHWC", "HWIO", "NHWC"
            return (
                jax.lax.conv_general_dilated(x, layer.weight, (1, 1), "SAME", None, None, axes)
                + layer.bias
            )

        margins = [(0, 0), (1, 1), (1, 1), (0, 0)]
        x = jax.lax.reduce_window(
            conv(stage.conv, x), -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins
        )
        for block in stage.residuals:
            x += conv(block.second, jax.nn.relu(conv(block.first, jax.nn.relu(x))))
        return jax.nn.relu(x)

    ours, expected = (
        jax.jit(jax.value_and_grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1)))(stage, images)
        for f in (Stage.__call__, stock)
    )
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [1, 2])
def test_the_impala_torso_has_its_weights_at_each_width(width):
    a, b = 16 * width, 32 * width
    convolutions = [(4, a), *[(a, a)] * 4, (a, b), *[(b, b)] * 9]
    expected = sum((9 * inputs + 1) * outputs for inputs, outputs in convolutions)
    expected += (11 * 11 * b + 1) * 512 + 513 * 6
    model = pong_model("dqn", torso="impala", torso_width=width)
    assert model.weight_count == expected
    assert jax.eval_shape(model, (np.zeros((5, 4, 84, 84), np.uint8),)).q.shape == (5, 6)


def test_btrs_torso_ends_in_the_pooling_that_torch_calls_adaptive():
    model = pong_model("btr", "btr-paper")
    assert model.network.torso.widths[-1] == 6 * 6 * 64
    rng = np.random.default_rng(0)
    images = rng.normal(size=(2, 22, 9, 3)).astype(np.float32)
    whole, pooled = (Stage(3, 4, True, np.random.default_rng(0), grid=x)(images) for x in (0, 6))
    rows = [(0, 2), (1, 4), (3, 6), (5, 8), (7, 10), (9, 11)]  # of 11; the 5 columns all stay
    np.testing.assert_array_equal(pooled, np.stack([whole[:, a:b].max(1) for a, b in rows], 1))


def test_a_convolutions_layer_norm_is_over_each_pixels_channels():
    rng = np.random.default_rng(0)
    layer, images = layers.Conv(3, 8, 3, 1, True, rng), rng.normal(size=(2, 5, 5, 3))
    y = np.array(stock_convolve(np.float32(images), layer.weight, 1) + layer.bias)
    expected = np.maximum((y - y.mean(-1, keepdims=True)) / y.std(-1, keepdims=True), 0)
    np.testing.assert_allclose(layer(jnp.float32(images)), expected, atol=1e-3)


def test_noise_is_factorised_and_of_the_papers_size():
    plain, noisy = (vector_model(network="dueling", noisy=x) for x in (False, True))
    np.testing.assert_array_equal(noisy(INPUT).q, plain(INPUT).q)
    drawn = jax.jit(jax.vmap(lambda key: with_noise(noisy.network, key)))(
        fast_key_for(np.uint32(0), 0, np.arange(4_000))
    )
    sigma, output_factors = 0.5 / np.sqrt(8), []
    for name in "stream", "value":
        for layer, mean in zip(
            *((getattr(x, name).hidden, getattr(x, name).output) for x in (drawn, noisy.network)),
            strict=True,
        ):
            by_output, product = (
                (layer.bias - mean.bias) / sigma,
                (layer.weight - mean.weight) / sigma,
            )
            by_input = product[:, 0] / by_output[:, :1]
            np.testing.assert_allclose(product, by_output[..., None] * by_input[:, None], atol=0.01)
            output_factors.append(by_output)
    normal = np.concatenate([x * np.abs(x) for x in output_factors], axis=1)
    np.testing.assert_allclose(np.cov(normal.T), np.eye(normal.shape[1]), atol=0.1)
    np.testing.assert_array_equal(
        drawn.torso.blocks[0].weight[0], plain.network.torso.blocks[0].weight
    )
