"""Each format of weights, on each path of a product, against the reference back end."""

import numpy as np
import pytest
from support.kernels import network
from support.models import all_logits, reference
from support.weights import FORMATS, random_weights

from stretto.backends.ops import Activation, Linear, Routing

pytestmark = pytest.mark.gpu


def assert_agrees(gpu, net, *counts, tolerance=2e-3):
    backend = gpu(net)
    for count in counts:
        expected = all_logits(reference(net), range(count))
        error = np.abs(all_logits(backend, range(count)) - expected).max()
        assert error <= tolerance * np.abs(expected).max(), count


def halves(rng, *shape):
    return rng.normal(size=shape).astype(np.float16)


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_format(gpu, format_name, rng, tensors):
    """Neither the rows nor, where the format allows that, the columns fill their last tile."""
    columns = 768 if format_name.endswith(("K", "S", "M")) else 416
    t = tensors(x=halves(rng, 70, columns), w=random_weights(rng, 75, columns, format_name))
    assert_agrees(gpu, network(lambda ops: ops.project(ops.embed(t.x), Linear(t.w))[0]), 3, 70)
    assert_agrees(gpu, network(lambda ops: ops.embed(t.w)), 75)


@pytest.mark.parametrize("processors", [1, 200], indirect=True)
def test_any_number_of_tokens_with_all_that_is_fused(gpu, processors, rng, tensors):
    shapes = {"gate": (1056, 256, "Q4_K"), "up": (1056, 256, "Q4_K"), "down": (256, 1056, "Q8_0")}
    shapes |= {"q": (50, 256, "Q6_K"), "k": (7, 256, "F16")}
    t = tensors(x=halves(rng, 80, 256), **{n: random_weights(rng, *s) for n, s in shapes.items()})
    biases = rng.normal(size=(2, 1056)).astype(np.float32)
    gate, up = Linear(t.gate, biases[0], 0.5), Linear(t.up, biases[1], 2)

    def forward(ops):
        x = ops.embed(t.x)
        x = ops.project_onto(x, ops.expand(x, Activation.SILU, gate, up), Linear(t.down))
        return ops.columns(ops.project(x, Linear(t.q), Linear(t.k)), np.arange(57)[::-1])

    assert_agrees(gpu, network(forward), 1, 8, 9, 32, 33, 64, 65)


def test_inputs_beyond_the_range_of_a_half(gpu, rng, tensors):
    t = tensors(x=halves(rng, 2, 64), w=random_weights(rng, 16, 64, "F16"))
    net = network(lambda ops: ops.project(ops.scale(ops.embed(t.x), 2e5), Linear(t.w))[0])
    assert_agrees(gpu, net, 2)


@pytest.mark.parametrize(("experts", "groups"), [(4, 1), (300, 5)])
def test_experts_that_get_no_tokens_and_experts_that_get_all(gpu, experts, groups, rng, tensors):
    data, kind = random_weights(rng, experts * 20, 256, "Q4_K")
    scores = halves(rng, 90, experts)
    scores[:, :2] = 5, -9
    t = tensors(x=halves(rng, 90, 256), scores=scores, w=(data.reshape(experts, 20, -1), kind))
    scales, bias = rng.uniform(0.5, 1, experts), rng.normal(size=(experts, 20))
    routing = Routing(3, scales, sigmoid=True, groups=groups, used_groups=-(-groups // 2))

    def forward(ops):
        routed = ops.route(ops.embed(t.x), ops.embed(t.scores), routing)
        return ops.combine(*ops.project(routed, Linear(t.w, bias)))

    assert_agrees(gpu, network(forward), 1, 90)
