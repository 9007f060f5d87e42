"""Checkpoints, their cuts and the repair, against plain NumPy."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import zscore

import nasjax
from nasjax import language, searchers
from nasjax.data import load_corpus
from nasjax.data.corpus import holds_text
from nasjax.language import Cuts, Decoder, UniformCuts, decoder, descent, load_checkpoint, words
from nasjax.language.checkpoints import design_of
from nasjax.language.products import product
from tests.language.made_up import checkpoint_in, plain_logits, text

KEY, COUNTS = jax.random.key(0), (3, 7, 0, 24, 1, 0)
GPT2 = {"model_type": "gpt2", "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12}
SMOLLM2 = {
    **{"model_type": "llama", "vocab_size": 49152, "max_position_embeddings": 8192, "hidden_size": 576},
    **{"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3, "intermediate_size": 1536},
    "tie_word_embeddings": True,
}


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def case(request, tmp_path_factory):
    folder = checkpoint_in(tmp_path_factory.mktemp(request.param), request.param)
    (folder / "text.txt").write_text(text())
    checkpoint = load_checkpoint(folder)
    corpus = load_corpus(folder / "text.txt", checkpoint.tokenizer, length=8)
    return folder, corpus, language.prune(checkpoint, corpus.train[:32], corpus.validation, precision="float32")


def logits_of(pruned, counts, tokens):
    return jax.jit(Decoder(pruned.design, counts).apply)({"params": pruned.cut(counts)}, tokens)


def test_the_whole_model_in_its_new_order_gives_the_plain_logits(case):
    folder, corpus, pruned = case
    found = logits_of(pruned, (4, 24) * 3, corpus.test[:2])
    np.testing.assert_allclose(found, [plain_logits(folder, row) for row in corpus.test[:2]], atol=1e-4)
    assert (np.diff(pruned.importance["feed_forward"]) <= 0).all()


def test_a_repair_is_the_ridge_regression_on_the_kept_units(case):
    _, corpus, pruned = case
    whole, x = pruned._sublayer(0, 4), decoder.embedded(pruned.weights["ends"], corpus.train[:32, :-1])
    read = np.float64(decoder.units(pruned.design, whole, x)).reshape(-1, 24)
    mean, out = read.mean(axis=0) * ("out_bias" in whole), np.float64(whole["out"])
    ridge = np.sqrt(0.01 * np.square(read - mean).sum(axis=0).mean()) * np.eye(24)
    rows = np.concatenate([read - mean, ridge])
    wanted, cut = np.linalg.lstsq(rows[:, :18], rows @ out)[0], pruned._sublayer(0, 3)
    np.testing.assert_allclose(cut["out"], wanted, atol=1e-4)
    if "out_bias" in whole:
        np.testing.assert_allclose(cut["out_bias"] - whole["out_bias"], mean @ out - mean[:18] @ wanted, atol=1e-4)


@pytest.mark.slow
def test_lanes_and_the_true_size_give_the_cut_modules_perplexity(case):
    _, corpus, pruned = case
    space = Cuts(pruned.design)
    archs = np.array([COUNTS, (3, 7, 2, 2, 4, 9), (0, 0, 0, 0, 0, 1)])
    logs = log_softmax(logits_of(pruned, COUNTS, corpus.validation[:4, :-1]), axis=-1)
    wanted = np.exp(-np.take_along_axis(logs, corpus.validation[:4, 1:, None], -1).mean())
    scores = []
    for precision, lanes in itertools.product(("float32", "bfloat16"), (1, 2)):
        evaluator = language.perplexity(space, pieces=2, chunks=(1, 2), lanes=lanes, precision=precision)
        search = nasjax.compose(searchers.sequence(space, archs, batch=3, fidelity=1), evaluator)
        scores.append([trial.score for trial in nasjax.run(search, pruned, key=KEY, budget=3).trials])
    assert scores[0][0] == pytest.approx(wanted, rel=1e-4) and scores[0] == pytest.approx(scores[1], rel=1e-4)
    np.testing.assert_allclose(scores[2:], scores[:2], rtol=0.01)
    assert space.costs(archs[0]).params == sum(leaf.size for leaf in jax.tree.leaves(pruned.cut(COUNTS)))


def test_the_loss_curves_are_the_slopes_toward_another_repaired_width(case):
    _, corpus, pruned = case
    design, ends, pieces = pruned.design, pruned.weights["ends"], corpus.validation[:4]
    others = (1, 20, 4, 0, 3, 9)

    def loss(shares):
        x = decoder.embedded(ends, pieces[:, :-1])
        for at, counts in enumerate(zip(COUNTS, others, strict=True)):
            ours, other = (decoder.sublayer(design, pruned._sublayer(at, count), x) for count in counts)
            x = ours + shares[at][..., None] * (other - ours)
        return -jnp.take_along_axis(
            jax.nn.log_softmax(decoder.logits_of(design, ends, x)), pieces[:, 1:, None], 2
        ).sum()

    slopes = np.asarray(jax.jit(jax.grad(loss))(np.zeros((6, 4, 8), "f"))).reshape(6, -1)
    first, second = np.array(descent.loss_curves(pruned, np.array(COUNTS), pieces, "float32"))[:, range(6), others]
    np.testing.assert_allclose(first, slopes.mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(second, np.square(slopes).mean(axis=1) / 2, rtol=1e-2)


def test_the_widths_with_the_least_loss_keep_the_limit_and_follow_the_closed_form():
    space = Cuts(design_of(GPT2), max_params=82_000_000)
    # For losses of weight / size, the best sizes are in proportion to the weights' roots.
    weights, sizes = np.random.default_rng(0).uniform(1, 2, 24), np.maximum(space._prices[..., 0], 1)
    arch = space._lowest(1e6 * weights[:, None] / sizes)
    wanted = np.sqrt(weights) / np.sqrt(weights).sum() * (82_000_000 - space._ends[0])
    assert 81_600_000 < space.costs(arch).params <= 82_000_000
    np.testing.assert_allclose(sizes[range(24), arch], wanted, atol=1.5 * 196_800)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_product_in_bfloat16_and_its_gradients_are_those_of_the_rounded_operands(axis):
    rng = np.random.default_rng(axis)
    x, weights, slope = (
        np.float32(rng.normal(size=shape).astype(jnp.bfloat16)) for shape in ((2, 3, 5), (5, 4), (2, 3, 4))
    )
    found, backward = jax.vjp(
        lambda x, weights: product(x, jnp.bfloat16(weights.T if axis else weights), axis), x, weights
    )
    np.testing.assert_allclose(found, x @ weights, atol=1e-5)
    to_x, to_weights = backward(slope)
    np.testing.assert_allclose(to_x, slope @ weights.T, atol=1e-5)
    np.testing.assert_allclose(to_weights, np.einsum("btd,btu->du", x, slope), rtol=2**-8)


def test_what_the_output_layers_rows_share_is_not_rounded_into_the_probabilities():
    rng, design = np.random.default_rng(0), design_of(GPT2 | {"n_embd": 24, "vocab_size": 50})
    tokens, x = np.float32(rng.normal(size=(50, 24)) / 5), np.float32(rng.normal(size=(1, 40, 24)))
    ends, targets = {"tokens": jnp.asarray(tokens + 100), "scale": np.ones(24, "f")}, rng.integers(50, size=(1, 40))
    found = words.log_probabilities(design, ends, x, targets, words.drawn(KEY, jnp.ones(50)), "bfloat16")
    wanted = log_softmax(zscore(x[0], axis=1) @ tokens.T, axis=1)[np.arange(40), targets[0]]
    np.testing.assert_allclose(found[0, :, 0], wanted, atol=0.02)


@pytest.mark.slow
def test_a_masked_sub_network_equals_the_extracted_one(case):
    _, corpus, pruned = case
    network, supernet = language.as_supernet(pruned.design, pruned.weights, ((0, 1, 3, 4), (0, 7, 24)))
    chosen = {f"layers/{at // 2}/{decoder.KINDS[at % 2]}": count for at, count in enumerate(COUNTS)} | {"layers": 3}
    arch, tokens = network.space.parse(chosen), corpus.test[:2]
    module, variables = network.chosen(weights := network.extract(supernet, arch), arch)
    masked = jax.jit(network.apply)(weights, arch, tokens)
    np.testing.assert_allclose(masked, jax.jit(module.apply)(variables, tokens), atol=1e-4)
    assert network.costs(arch).params == Cuts(pruned.design).costs(np.array(COUNTS)).params


@pytest.mark.parametrize(("config", "published"), [(GPT2, 124_439_808), (SMOLLM2, 134_515_008)])
def test_the_whole_models_have_their_published_sizes(config, published):
    space = Cuts(design_of(config))
    assert space.costs(np.array(space.sizes) - 1).params == published


@pytest.mark.parametrize(("kind", "config", "slack"), [(Cuts, GPT2, 400_000), (UniformCuts, SMOLLM2, None)])
def test_draws_mutations_and_templates_keep_the_limit_and_fill_it(kind, config, slack):
    space, keys = kind(design := design_of(config), max_params=82_000_000), jax.random.split(KEY, 200)
    drawn = jax.jit(jax.vmap(space.sample))(keys)
    mutants, rng = jax.jit(jax.vmap(space.mutate))(keys, drawn), np.random.default_rng(0)
    importance = {k: -np.sort(-rng.exponential(size=(design.layers, design.options(k)[-1]))) for k in decoder.KINDS}
    templates = np.array([space.even(), space.by_importance(importance)])
    archs = np.concatenate([templates, drawn, mutants])
    sizes, allowed = np.array([space.costs(arch).params for arch in archs]), np.asarray(jax.vmap(space.allows)(archs))
    assert allowed[:202].all() and allowed.mean() > 0.95 and (sizes[allowed] <= 82_000_000).all()
    assert (sizes[:2] > 0.95 * 82_000_000).all() and (mutants != drawn).any(axis=1).mean() > 0.8
    assert slack is None or (sizes > 82_000_000 - slack).all()
    assert (space.parse(space.format(archs[1])) == archs[1]).all()


def test_the_sampled_softmax_is_near_the_whole_one():
    rng = np.random.default_rng(0)
    expected = 1 / np.arange(1, 30_001) ** 1.1
    logits = np.log(expected) + rng.normal(size=len(expected))
    sample = words.drawn(KEY, jnp.asarray(words.chances_for(expected)))
    assert len(set(sample.ids.tolist())) == 4096
    assert np.exp(logits[sample.ids] + sample.log_weights).sum() == pytest.approx(np.exp(logits).sum(), rel=0.02)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mamba"}, "'mamba'"),
        ({"activation_function": "swiglu"}, "swiglu"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"n_layer": 4}, "lack h.3"),
        ({"n_inner": 8}, "has the shape"),
        ({"n_head": None}, "Cannot read the config.json"),
        ({"vocab_size": 9}, "more tokens"),
    ],
)
def test_a_checkpoint_that_is_not_implemented_or_not_whole_is_refused(changes, cause, tmp_path):
    with pytest.raises(nasjax.InputError, match=cause):
        load_checkpoint(checkpoint_in(tmp_path, **changes)).read_weights()


def test_held_out_text_shares_no_passage_with_the_training_text(tmp_path):
    tokenizer = load_checkpoint(checkpoint_in(tmp_path / "model")).tokenizer
    (tmp_path / "twice.txt").write_text(2 * text(8000))
    with pytest.warns(nasjax.errors.DataWarning, match="held-out text repeats"):
        corpus = load_corpus(tmp_path / "twice.txt", tokenizer, length=64)
    train, validation, test = (
        {json.dumps(row[at : at + 24]) for row in split.tolist() for at in range(42)} for split in corpus
    )
    assert len(corpus.train) > 180 and not train & (validation | test) and not validation & test


def test_splits_are_found_in_subfolders_and_hidden_files_are_no_text(tmp_path):
    tokenizer = load_checkpoint(checkpoint_in(tmp_path / "model")).tokenizer
    counts = {"a/train.txt": 801, "a/valid.txt": 81, "test/one.txt": 161, ".old/more.txt": 500}
    for seed, (name, count) in enumerate((counts | {f".git/{number}": 1 for number in range(9)}).items()):
        (file := tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text(count, seed))
    assert holds_text(str(tmp_path / "corpus"))
    assert list(map(len, load_corpus(tmp_path / "corpus", tokenizer, length=8))) == [100, 10, 20]
