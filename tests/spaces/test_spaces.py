import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasjax import InputError
from nasjax.spaces import NB101, NB201, Choices, NASNet, Recurrent, limit
from nasjax.spaces.recognition import recognise
from tests.helpers import DARTS_V2, draw

SPACES = [
    NASNet(),
    NASNet(separate_reduction=True),
    NB201(),
    NB101(),
    Recurrent(8, 5),
    Choices([[16, 32, 128], ["relu", "tanh"]]),
]
every_space = pytest.mark.parametrize("space", SPACES, ids=lambda space: f"{type(space).__name__}{len(space.sizes)}")
samples = functools.cache(lambda space: draw(space, 200))


@every_space
def test_text_round_trips_and_is_recognised(space):
    texts = list(map(space.format, samples(space)))
    assert [space.format(space.parse(text)) for text in texts] == texts
    recognised = recognise(texts)
    assert type(recognised) is type(space)
    assert [recognised.format(recognised.parse(text)) for text in texts] == texts


@every_space
@given(
    index=st.integers(0, 199),
    at=st.integers(0, 300),
    cut=st.integers(0, 9),
    noise=st.text("~|+:/ 0179a_\n²-", max_size=4),
)
def test_damaged_text_is_refused_or_read_as_a_real_architecture(space, index, at, cut, noise):
    text = space.format(samples(space)[index])
    at %= len(text)
    try:
        arch = space.parse(text[:at] + noise + text[at + cut :])
    except InputError:
        return
    assert ((arch >= 0) & (arch < space.sizes)).all()
    assert space.format(space.parse(space.format(arch))) == space.format(arch)


@every_space
def test_draws_and_mutations_are_allowed_and_forms_are_stable(space):
    @jax.jit
    @jax.vmap
    def check(key, arch):
        mutant, form = space.mutate(key, arch), space.canonical(arch)
        allowed = space.allows(arch) & space.allows(mutant) & space.allows(form)
        return allowed, (mutant != arch).sum(), (space.canonical(form) == form).all(), space.graph(arch).edges

    allowed, changes, stable, edges = check(jax.random.split(jax.random.key(0), 200), samples(space))
    assert allowed.all() and stable.all() and (changes == 1).all()
    assert not np.tril(edges).any()


def test_published_counts():
    assert len(NB101(nodes=5).enumerate()) == 2532
    # Rooted trees with nodes of four colours: OEIS A136793.
    assert [len(Recurrent(nodes).enumerate()) for nodes in (1, 2, 3, 4)] == [4, 16, 104, 752]


def test_swapped_operands_and_independent_blocks_are_one_cell():
    space = NASNet()
    first = "skip_connect~0 max_pool_3x3~1 sep_conv_3x3~1 sep_conv_5x5~1"
    first += " dil_conv_3x3~2 avg_pool_3x3~0 skip_connect~4 dil_conv_5x5~3"
    second = "sep_conv_5x5~1 sep_conv_3x3~1 max_pool_3x3~1 skip_connect~0"
    second += " dil_conv_3x3~3 avg_pool_3x3~0 skip_connect~4 dil_conv_5x5~2"
    one, other, rewired = (space.canonical(space.parse(text)) for text in (first, second, first.replace("~4", "~2")))
    assert (one == other).all() and (one != rewired).any()


def test_genotypes_are_read_without_evaluation():
    space = NASNet(separate_reduction=True)
    genotype = space.genotype(space.parse(DARTS_V2))
    assert space.format(space.parse(genotype.replace("[2, 3, 4, 5]", "range(2, 6)"))) == DARTS_V2
    with pytest.raises(InputError, match="all four blocks"):
        space.parse(genotype.replace("[2, 3, 4, 5]", "[4, 5]"))
    with pytest.raises(InputError, match="Genotype needs"):
        space.parse("Genotype(print('run'))")


def test_a_tight_limit_on_a_large_space_holds_and_an_impossible_one_gives_the_least():
    def convolutions(arch):
        return 100 + (arch[::2] < 4).sum()

    assert max(map(convolutions, draw(limit(NASNet(), convolutions, 101), 100))) == 101
    with pytest.raises(InputError, match="smallest found is 100"):
        limit(NASNet(), convolutions, 99)


def test_a_limit_may_be_plain_python():
    space = SPACES[-1]
    within = limit(space, lambda arch: int(space.format(arch).split(":")[0]), 32)
    assert sorted(map(space.format, within.enumerate())) == ["16:relu", "16:tanh", "32:relu", "32:tanh"]


@pytest.mark.parametrize(
    "pair",
    [
        "('{}', np.int64({}))",
        "('{}', {}, 0.25)",
        "['{}', {}]",
        "(np.str_('{}'), tensor({}, device='cuda:0'), np.float32(0.5))",
    ],
)
def test_genotypes_as_other_programs_print_them(pair):
    space, cells = NASNet(separate_reduction=True), []
    for cell in DARTS_V2.split("|"):
        pairs = [pair.format(*token.split("~")) for token in cell.split()]
        cells.append(", ".join(f"[{first}, {second}]" for first, second in zip(pairs[::2], pairs[1::2], strict=True)))
    text = "Genotype(normal=[{}], normal_concat=range(2, 6), reduce=[{}], reduce_concat=[np.int64(2), 3, 4, 5])"
    assert space.format(space.parse(text.format(*cells))) == DARTS_V2


def test_nb201_cells_are_one_exactly_if_they_compute_the_same_with_the_same_operations():
    space, cells = NB201(), np.indices((5,) * 6).reshape(6, -1).T

    # Each operation is another function of a number. An edge counts if changing it changes the output.
    def output(nudged=None):
        nodes = [np.full(len(cells), 0.7), *np.zeros((3, len(cells)))]
        for edge, (source, target) in enumerate(zip((0, 0, 1, 0, 1, 2), (1, 2, 2, 3, 3, 3), strict=True)):
            x, choice = nodes[source], cells[:, edge]
            nodes[target] += np.where(
                choice < 2, choice * x, (1.1 if edge == nudged else 1) * np.sin(choice * x) + x / 3
            )
        return nodes[3]

    counts = sum((output(edge) != output()) * 7 ** cells[:, edge] for edge in range(6))
    computed = np.unique(np.stack([output().round(11), counts], axis=1), axis=0, return_inverse=True)[1]
    forms = np.unique(jax.jit(jax.vmap(space.canonical))(cells), axis=0, return_inverse=True)[1]
    assert len(set(zip(computed.tolist(), forms.tolist(), strict=True))) == computed.max() + 1 == forms.max() + 1
