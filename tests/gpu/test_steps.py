"""Steps of several sequences on the GPU: pages, drafts, graphs and candidates."""

import numpy as np
import pytest
from support.adapters import random_lora
from support.engines import random_tokens
from support.experts import with_all_experts
from support.fixtures import TEXT, converted
from support.kernels import network
from support.matching import KERNELS, distance
from support.models import all_logits, cpu, reference

from stretto.backends.ops import PagedLayer
from stretto.core.batch import AdapterUse, Batch, Capacity, Draw, Move, Span, Traits, place

pytestmark = pytest.mark.gpu

# Plain, recurrent, with windows and sinks, and with experts and latent keys
KINDS = "qwen3", "qwen35", "gpt-oss", "deepseek2"
families = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in KINDS)) for name in TEXT]
)


def logits_after(backend, *spans, **batch):
    rows = backend.run(Batch(spans, **batch))
    return np.array([backend.logits(row) for row in range(len(rows))])


@families
def test_sequences_with_their_own_adapters_share_steps_and_a_copied_page(gpu, name, tmp_path):
    net = with_all_experts(
        name, lora=((str(random_lora(tmp_path / "lora.gguf", converted(name))), 1),)
    )
    steering = np.random.default_rng(0).normal(0, 0.1, (2, net.source.width)).astype(np.float32)
    own = Traits(adapters=(AdapterUse(0, 0.7, 5),), steering=steering.tobytes())
    a, b, c = random_tokens(45), random_tokens(12, 1), [*random_tokens(45)[:40], 7, 8]
    in_a, in_b, in_c = [3, 1], [0], [3, 2]
    steps = [
        ([Span(a[:40], 0, in_a, 1, in_a, -1, 0), Span(b[:9], 0, in_b, 0, in_b, -1, 1, own)], ()),
        (
            [
                Span(b[9:], 9, in_b, 2, in_b, 1, 2, own),
                Span(c[40:], 40, in_c, 1, in_c, 0, 3),
                Span(a[40:], 40, in_a, 5, in_a, 0, 4),
            ],
            [(1, 2)],
        ),
    ]
    backends = gpu(net), reference(net)
    for backend in backends:
        backend.allocate(Capacity(4, 4, 5))
    for spans, copies in steps:
        both = (logits_after(b, *spans, copies=copies, window_copies=copies) for b in backends)
        assert distance(*both) < KERNELS


@families
def test_a_draft_gives_what_its_paths_give_alone(gpu, name):
    """Two trees lie across the ends of pages and of spare pages, and a third draft is a chain."""
    net, rng, texts = (
        with_all_experts(name),
        np.random.default_rng(0),
        [random_tokens(30, n) for n in (0, 1, 2)],
    )
    backend, pages = gpu(net), [[0, 3], [4, 1], [2, 5]]
    backend.allocate(Capacity(6, 6, 9))
    backend.run(Batch([Span(texts[n], 0, pages[n], 0, pages[n], -1, n) for n in range(3)]))
    shapes = [*range(11), 0, 12, 13, 5, 15, 3], [0, 0, 2, 3, 1, 4, *range(6, 17), 6], [0, 1, 2]
    drafts, ends, paths = [], (16, 18, 2), []
    for n, parents in enumerate(shapes):
        tokens = rng.integers(0, 256, len(parents) + 1).tolist()
        drafts.append(Span(tokens, 30, pages[n], len(tokens), pages[n], n, 3 + n, parents=parents))
        paths.append([ends[n]])
        while paths[n][0]:
            paths[n].insert(0, parents[paths[n][0] - 1])
    guessed, firsts = logits_after(backend, *drafts), np.cumsum([0, 18, 19]).tolist()
    backend.accept([first + end for first, end in zip(firsts, ends, strict=True)])
    sequels = [Span([9], 30 + len(paths[n]), pages[n], 1, pages[n], 3 + n, 6 + n) for n in range(3)]
    after = logits_after(backend, *sequels)
    for n, path in enumerate(paths):
        alone = all_logits(reference(net), [*texts[n], *(drafts[n].tokens[i] for i in path), 9])
        assert distance(np.vstack([guessed[firsts[n] :][path], after[n]]), alone[30:]) < KERNELS


@pytest.mark.parametrize("processors", [1, 200], indirect=True)
@pytest.mark.parametrize(
    ("keys", "values", "sizes", "tolerance"),
    [
        ("f16", "f16", (72, 72), 2e-3),
        ("q8_0", "q8_0", (64, 96), 0.02),
        ("f16", "q8_0", (288, 160), 0.02),
    ],
)
def test_attention_over_many_pages(gpu, processors, keys, values, sizes, tolerance, rng, tensors):
    widths = {"q": 6 * sizes[0], "k": 2 * sizes[0], "v": 2 * sizes[1]}
    t = tensors(**{name: rng.normal(size=(170, width)) for name, width in widths.items()})
    layer, sinks = PagedLayer(2, *sizes), rng.normal(size=6).astype(np.float32)

    def forward(ops):
        q, k, v = map(ops.embed, (t.q, t.k, t.v))
        return ops.attend(q, (k, v), layer, sizes[0] ** -0.5, sinks)

    net = network(forward)
    found = all_logits(gpu(net, cache_type_k=keys, cache_type_v=values), range(170), chunk=84)
    expected = all_logits(reference(net), range(170))
    assert np.abs(found - expected).max() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize("name", ["qwen3", "deepseek2"])
def test_moved_keys_are_turned(gpu, name):
    net, pages, rows = with_all_experts(name), [1, 0], []
    sources, targets = ([place(pages, at) for at in range(first, first + 30)] for first in (14, 4))
    for backend in gpu(net), reference(net):
        backend.allocate(Capacity(2))
        backend.run(Batch([Span(random_tokens(44), 0, pages, 0)]))
        backend.move(Move(sources, targets, [-10] * 30))
        rows.append(logits_after(backend, Span([5], 34, pages, 1)))
    assert distance(*rows) < KERNELS


@pytest.mark.parametrize("name", ["qwen3", "qwen35moe"])
def test_a_graph_gives_the_same_bits_as_its_launches(gpu, name):
    net, tokens = with_all_experts(name), random_tokens(36)
    backend = gpu(net)
    first = all_logits(backend, tokens, chunk=4)
    assert distance(first, all_logits(reference(net), tokens)) < KERNELS
    all_logits(backend, random_tokens(70))  # the buffers move
    assert np.array_equal(all_logits(backend, tokens, chunk=4), first)


def test_a_decoding_step_is_an_upload_a_graph_and_a_wait(emulated):
    backend = emulated(with_all_experts("qwen3moe"))
    backend.allocate(Capacity(1))
    for position in range(3):
        emulated.device.calls.clear()
        backend.run(Batch([Span([position], position, [0], 1)]))
    assert emulated.device.calls == ["upload", "graph", "wait"]


def test_a_step_that_finds_no_memory_harms_no_other(emulated):
    backend, tokens, device = emulated(with_all_experts("qwen3")), random_tokens(5), emulated.device
    backend.allocate(Capacity(4))
    before = [logits_after(backend, Span(tokens, 0, [3], 1)) for _ in range(2)]
    device.memory -= device.free_bytes() - 50_000
    with pytest.raises(MemoryError):
        backend.run(Batch([Span(random_tokens(90), 0, [0, 1, 2], 90)]))
    assert np.array_equal(logits_after(backend, Span(tokens, 0, [3], 1)), before[-1])


@pytest.mark.parametrize(
    "span",
    [
        Span([1], 0, [2], 1, (), 0, 0),
        Span([1], 0, [-1], 1, (), 0, 0),
        Span([1], 1, [0], 1, (), 2, 0),
    ],
)
def test_what_lies_outside_the_cache_is_refused(gpu, span):
    (backend := gpu(with_all_experts("qwen35"))).allocate(Capacity(2, 0, 2))
    with pytest.raises(ValueError, match="outside the cache"):
        backend.run(Batch([span]))


@pytest.mark.parametrize("size", [30, 5000, 150_000])
def test_candidates_and_draws_are_those_of_the_cpu(gpu, size, rng, tensors):
    """Rows of noise, with many ties, all alike, and with the best all in the same few piles."""
    table = rng.normal(0, 2, (4, size)).astype(np.float16)
    table[1], table[2] = table[1].round(), 0
    table[3] += (np.arange(size) % 8192 < 64) * np.float16(20)
    t = tensors(table=table)
    net = network(lambda ops: ops.embed(t.table))
    backends = gpu(net), cpu(net)
    for backend in backends:
        backend.allocate(Capacity(0))
    best = np.argsort(-table[0])[:2].tolist()
    draws = [None, Draw(5, 1, 1, 1, 0, 0, best), Draw(2**63 + 1, 2, 40, 0.9, 0.05, 1.5, best[1:])]
    spans = [Span(range(4), 9, [], 4, traits=Traits(draw=draw)) for draw in draws]
    draws_made = 0
    for wanted in 0, 7, 200:
        for own, truth in zip(
            *(b.run(Batch(spans, candidates=wanted)) for b in backends), strict=True
        ):
            assert own[:2] == truth[:2] and own.drawn in (truth.drawn, -1)
            assert own.log_total == pytest.approx(truth.log_total, abs=1e-4)
            draws_made += own.drawn >= 0
    assert draws_made >= 12
