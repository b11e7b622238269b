"""The methods of docs/prompt-methods.md against their formulas, stated plainly for one image at a time."""

import itertools
import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from torch.testing import assert_close

from cl_core.data.batches import Batch, Request
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods import find_method
from cl_core.methods.frozen import hsicbo
from cl_core.methods.prompts import cprompt, esn, ovor, pgp, s_iprompts
from cl_core.methods.shared.orthonormal import orthonormal_after
from cl_core.seeding import seeded
from cl_core.training.step import scales_by_name
from tests.cl_core.methods.cases import NEEDS, TINY_CLIP, Work
from tests.cl_core.methods.plain_prompts import IMAGES, SHAPE, add_task, build, cosine, with_prefixes, with_tokens
from tests.cl_core.methods.rival_runs import copied, features_of, images_of, scramble, started
from tests.cl_core.methods.test_clip import saved_clip
from tests.tiny import assert_identical, learned, tiny_config

SECOND_TASK = Batch(IMAGES.images, IMAGES.labels + 2)
THIRD_TASK = Batch(IMAGES.images, IMAGES.labels + 4)
LOWEST = torch.finfo(torch.float32).min
SMALL_KERNELS = {"blocks": 3, "length": 2, "kernel": 3, "generators": 2}


@pytest.fixture(autouse=True)
def _seeded():
    with seeded("prompt methods"):
        yield


def loss_of(method, batch):
    output = method.train()(batch)
    terms = {"cross_entropy": method.cross_entropy(output.features, batch.labels), **output.terms}
    parts = method.loss({name: term.sum(0) for name, term in terms.items()}, len(batch))
    return parts | {name: loss.mean() for name, loss in output.losses.items()}


def reached(method, loss):
    """The parameters that get a gradient from it."""
    trained = {name: parameter for name, parameter in method.named_parameters() if parameter.requires_grad}
    gradients = torch.autograd.grad(loss, list(trained.values()), allow_unused=True, retain_graph=True)
    return {name for name, gradient in zip(trained, gradients, strict=True) if gradient is not None and gradient.any()}


def size(*parameters):
    return sum(parameter.numel() for parameter in parameters)


def on_vit_b(name):
    """On a stand-in with ViT-B's shapes and no values."""
    with torch.device("meta"):
        kind, vit = find_method(name), VisionTransformer(depth=1, num_classes=0, weight_init="skip")
        backbone = SimpleNamespace(vit=vit, width=768, require_prefixes=lambda *_: None)
        method = kind(kind.Settings(name=name), backbone, 10)
        method.add_task(Task(0, range(10), {}))
    return method


def test_the_default_sizes_on_vit_b_are_the_published_ones():
    generators = on_vit_b("convprompt").by_task[0]
    assert size(generators.kernels, generators.biases) == 5 * 48_720
    assert size(*on_vit_b("ovor").prefix) == 107_520
    assert size(*on_vit_b("esn").blocks.parameters()) == 2_956_416 + 768
    assert 10 * size(*on_vit_b("coda-prompt-s").by_task.parameters()) == 460_800


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("convprompt", {}, "method.blocks is 7, but the backbone has only 6"),
        ("cprompt", {"second_block": 6}, "method.second_block is 6, but must be below"),
        ("ovor", {"blocks": 12}, "method.blocks is 12, but the backbone has only 6"),
        ("lgcl", {"text_model": "test_vit", "text_weights": "random"}, "method.text_model .* has no text tower"),
        ("lgcl", {"text_model": "open_clip:nothing"}, "method.text_model is 'open_clip:nothing', but open_clip has no"),
        ("s-liprompts", {}, "s-liprompts needs a text tower"),
    ],
)
def test_settings_that_do_not_fit_are_refused_by_name(name, settings, message):
    with pytest.raises(InputError, match=message):
        build(name, **settings)


@pytest.mark.parametrize("name", ["cprompt", "esn", "s-iprompts"])
def test_a_backbone_that_pools_gives_features_too(name):
    method = build(name, vit=VisionTransformer(**SHAPE, global_pool="avg"), length=2)
    assert method.scores(features_of(method, IMAGES)).shape == (8, 4)
    if name == "s-iprompts":
        vit, prompt = method.backbone.vit, method.prompts[-1]
        patches = with_tokens(vit, IMAGES.images[0], {0: prompt})[3:]
        assert_close(method.train()(IMAGES).features[0], vit.fc_norm(patches.mean(0)))


def test_new_vectors_are_orthonormal_to_as_many_earlier_ones_as_fit():
    earlier = torch.randn(3, 4).double()
    (one,) = orthonormal_after([earlier], torch.zeros(1, 4).double())
    assert_close(earlier @ one, torch.zeros(3).double())
    many = orthonormal_after([earlier], torch.zeros(6, 4).double())
    assert_close(many[2:] @ many[2:].T, torch.eye(4).double())


@torch.no_grad()
def test_convprompt_is_one_convolution_with_the_mixed_kernels_plus_the_preceding_blocks():
    method = build("convprompt", **SMALL_KERNELS)
    scramble(*method.projection.parameters())
    kernels = torch.cat([own.kernels for own in method.by_task], 1).view(3, 2, 4, 4, 3, 3)
    biases = torch.cat([own.biases for own in method.by_task], 1).view(3, 2, 4, 4)
    keys, mixtures, own = torch.cat([own.keys for own in method.by_task]), [], []
    assert_close(keys @ keys.T, torch.eye(4).double())

    def prefix(class_token):
        block, rows = len(own), torch.zeros(2, 2, 4, 8).double()
        mixtures.append(mix := torch.stack([cosine(method.projection(class_token), key) for key in keys]))
        for side, head in itertools.product(range(2), range(4)):
            kernel = (mix[:, None, None] * kernels[block, side, head]).sum(0)
            windows = method.shared[block, side, head].unfold(0, 3, 1).unfold(1, 3, 1)
            rows[side, :, head] = (windows * kernel).sum((2, 3)) + mix @ biases[block, side, head]
        own.append(rows.flatten(2))
        return sum(own[-2:])

    for image, feature in zip(IMAGES.images[:2], method(IMAGES).features, strict=False):
        own.clear()
        assert_close(feature, with_prefixes(method.backbone.vit, image, [prefix] * 3))
    assert_close(mixtures[0], mixtures[3])
    assert not torch.allclose(mixtures[1], mixtures[4])


@pytest.mark.parametrize("train_keys", [False, True])
def test_convprompt_trains_its_newest_parts_and_the_norms_slowly_and_charges_for_shared_change(train_keys):
    method = build("convprompt", **SMALL_KERNELS, train_keys=train_keys)
    (stage,) = method.stages(Task(1, range(2, 4), {}))
    scales = scales_by_name(method, stage.lr_scale)
    in_backbone = {name: scale for name, scale in scales.items() if name.startswith("backbone")}
    assert in_backbone == {name: 0.005 for name, _ in method.named_parameters() if "vit" in name and "norm" in name}
    assert ("by_task.1.keys" in scales) == train_keys
    assert not [name for name in scales if name.startswith(("by_task.0", "heads.layers.0"))]

    assert loss_of(method, SECOND_TASK)["stability"] == 0
    with torch.no_grad():
        method.shared[0, 0, 0, 0, :3] -= 2
        method.projection[2].bias[0] += 1
    assert loss_of(method, SECOND_TASK)["stability"].item() == pytest.approx(0.07)


@torch.no_grad()
def test_cprompt_takes_the_prompts_of_the_nearest_class_key_and_asks_every_head():
    method = build("cprompt", length=2, second_block=2)
    scramble(*method.prompts)
    vit = method.backbone.vit
    queries = torch.stack([with_tokens(vit, image, {})[0] for image in IMAGES.images])
    assert_close(F.linear(*[torch.cat(list(method.keys))] * 2), torch.eye(4).double())
    method.keys[0].copy_(queries[:2])
    method.keys[1].copy_(queries[2:4])

    features = features_of(method, IMAGES)
    for image, feature, task in zip(IMAGES.images, features, (0, 0, 1, 1), strict=False):
        assert_close(feature, with_tokens(vit, image, dict(zip((0, 2), method.prompts[task], strict=True)))[0])
    assert_close(method.scores(features), torch.cat([head(features) for head in method.heads.layers], 1))


def test_each_of_cprompts_four_losses_reaches_its_own_parameters():
    method = build("cprompt", tasks=3, length=2, second_block=2, margin=1000)
    scramble(*method.prompts)
    parts, vit = loss_of(method, THIRD_TASK), method.backbone.vit
    assert {name: reached(method, part) for name, part in parts.items()} == {
        "scratch": {"scratch.weight", "scratch.bias", "prompts.2"},
        "cross_entropy": {"heads.layers.2.weight", "heads.layers.2.bias", "prompts.2"},
        "keys": {"keys.2"},
        "smoothing": {"prompts.2"},
    }

    with torch.no_grad():
        queries = F.normalize(torch.stack([with_tokens(vit, image, {})[0] for image in IMAGES.images]))
        assert_close(parts["keys"], F.cross_entropy(queries @ torch.cat(list(method.keys)).T, THIRD_TASK.labels))
        copies = Batch(IMAGES.images[:1].expand(24, -1, -1, -1), torch.full((24,), 4), tuple(range(24)))
        tokens, mixed = method.backbone.embed(IMAGES.images[:1]), method(copies).features
        under = torch.stack([method.features_under(tokens, prompts[None]) for prompts in method.prompts])
        drawn = (under - mixed).norm(dim=2) < 1e-9
    assert drawn.sum(0).tolist() == [1] * 24
    assert drawn.any(1).all()


def test_cprompt_flattens_only_an_old_head_that_rivals_the_newest():
    old = torch.tensor([[2.0, 0.0, -1.0]] * 3, requires_grad=True)
    cprompt.smoothing_loss(old, torch.tensor([[1.0, 0.0], [2.05, 0.0], [2.2, 0.0]]), 1.5, 0.1).sum().backward()
    flattening = old[0].softmax(0) - (old[0] / 1.5).softmax(0)
    assert_close(old.grad, torch.stack([flattening, flattening, torch.zeros(3)]))


@pytest.mark.parametrize("around_boundary", [True, False])
def test_ovors_outliers_are_the_candidates_farthest_from_the_unit_features(around_boundary):
    sizes = {"neighbour": 3, "boundary_points": 4, "draws": 6, "noise": 0.5, "around_boundary": around_boundary}
    features = torch.randn(10, 5).double()
    with seeded("noise"):
        found = ovor.outliers(features, 7, ovor.OVORSettings(name="ovor", **sizes))
    with seeded("noise"):
        noise = 0.5 * torch.randn(6, 5, dtype=torch.float64)

    def remoteness(point):
        return sorted((point - feature / feature.norm()).norm() for feature in features)[2]

    boundary = sorted(features, key=lambda feature: remoteness(feature / feature.norm()))[-4:]
    candidates = [point * around_boundary + vector for point in boundary for vector in noise]
    assert_close(found, torch.stack(sorted(candidates, key=remoteness, reverse=True)[:7]))


@torch.no_grad()
def test_ovor_has_one_prefix_and_charges_only_energies_on_the_wrong_side():
    method = build("ovor", blocks=3, short_length=1, length=2)
    assert [rows.shape[1] for rows in method.prefix] == [1, 1, 2]
    features, head = features_of(method, IMAGES), method.heads.layers[-1]
    assert_close(features[0], with_prefixes(method.backbone.vit, IMAGES.images[0], method.prefix))
    method.kept["outliers"] = 3 * torch.randn(5, 32).double()
    real, made_up = ((-head(rows).exp().sum(1).log()).tolist() for rows in (features, method.kept["outliers"]))

    def charged(real_energy, outlier_energy):
        method.settings = method.settings.model_copy(
            update={"real_energy": real_energy, "outlier_energy": outlier_energy}
        )
        return loss_of(method, SECOND_TASK)["energy"].item()

    def huber(excesses):
        return sum(0 if x < 0 else x * x / 2 if x < 1 else x - 0.5 for x in excesses) / len(excesses)

    assert charged(max(real) + 1e-9, min(made_up) - 1e-9) == 0
    assert charged(max(real) - 0.1, min(made_up) - 1e-9) > 0 < charged(max(real) + 1e-9, min(made_up) + 0.1)
    assert charged(-2, 0) == pytest.approx(0.1 * (huber([e + 2 for e in real]) + huber([-e for e in made_up])))


def test_ovors_second_stage_changes_only_the_newest_head():
    learner, method = started("ovor", {"train.epochs": 2, "method.prefix_share": 0.5, "data.tasks": 2})
    begin_stage, before = method.begin_stage, []
    method.begin_stage = lambda *arguments: (before.append(copied(method)), begin_stage(*arguments))
    learner.run()

    def changed(old, new):
        return {name for name in old if not torch.equal(old[name], new[name])}

    newest = {"heads.layers.1.weight", "heads.layers.1.bias"}
    assert changed(before[2], before[3]) == newest | {"prefix.0", "prefix.1"}
    assert changed(before[3], copied(method)) == newest
    assert "energy" in learner.progress.losses
    assert not method.kept


def test_esns_free_energy_of_equal_logits():
    logits = torch.full((1, 5), 3.0)
    assert esn.free_energy(logits, "paper").item() == pytest.approx(-3 - math.log(5))
    assert esn.free_energy(logits, "program").item() == pytest.approx(3 - math.log(5))


@torch.no_grad()
def test_esn_reads_all_outputs_before_the_norm_with_a_transformer_block_per_task():
    method = build("esn", length=3)
    scramble(*method.blocks.parameters())
    outputs, expected = with_tokens(method.backbone.vit, IMAGES.images[0], {0: method.prompt[0]}), []
    for block in method.blocks:
        normed = block.norm(torch.cat([block.token[None], outputs]))
        parts = (layer(normed).split(8, dim=1) for layer in (block.query, block.key, block.value))
        attended = torch.cat([(k @ q[0] / 8**0.5).softmax(0) @ v for q, k, v in zip(*parts, strict=True)])
        token = block.token + block.out(attended)
        expected.append(token + block.mlp(token))
    assert_close(features_of(method, IMAGES)[0], torch.cat(expected))

    logits = method.by_head(features_of(method, IMAGES))[-1]
    assert_close(loss_of(method, SECOND_TASK)["anchor"], 0.1 * (10 - (-logits).exp().sum(1).log()).square().mean())


@torch.no_grad()
def test_esns_temperatures_vote_and_each_task_adds_the_one_that_favours_it():
    method = build("esn", tasks=3, length=1)
    features = torch.randn(50, 96).double()
    assert torch.equal(method.scores(features).argmax(1), torch.cat(method.by_head(features), 1).argmax(1))

    # The newest head has the most confidence from T·log 2 > 0.25 on, and the first one below that.
    method.by_head = lambda _: list(torch.tensor([[[1.0, -9.0]], [[0.0, 0.0]], [[0.75, 0.75]]]))
    method.end_task(Task(2, range(4, 6), {}), Work(IMAGES))
    assert method.temperatures() == [0.001, 0.4]
    assert method.scores(features).tolist() == [[1, -9, *[LOWEST] * 4]]
    method.choices[1] = -1
    assert method.scores(features).tolist() == [[*[LOWEST] * 4, 0.75, 0.75]]

    method.settings = method.settings.model_copy(update={"follow": "paper"})
    method.end_task(Task(2, range(4, 6), {}), Work(IMAGES))
    assert method.temperatures() == [1, math.ceil(250 / math.log(2)) / 1000]


def test_pgps_basis_grows_until_it_covers_its_share():
    products, empty = torch.diag(torch.tensor([4.0, 3, 2, 1]).double().sqrt()), torch.zeros(4, 0).double()
    assert [pgp.grown(products, empty, energy, True).shape[1] for energy in (0, 0.3, 0.5, 0.8)] == [0, 0, 1, 2]
    third = torch.eye(4).double()[:, 2:3]
    assert [pgp.grown(products, third, energy, False).shape[1] for energy in (0.1, 0.5, 0.8)] == [1, 2, 3]


def test_pgp_projects_only_key_rows_away_from_old_queries_whatever_their_order():
    method, task = build("pgp", tasks=1, energy=0.9, start="wide").eval(), Task(0, range(2), {})
    block = method.backbone.vit.blocks[0]
    with torch.no_grad():
        queries = block.attn.qkv(block.norm1(method.backbone.embed(IMAGES.images)))[..., :32].flatten(0, 1)
        assert_close(method.query_products(IMAGES)["basis.0"], queries.T @ queries)
        empty, spans = method.kept, []
        for images in (IMAGES.images, IMAGES.images.flip(0)):
            method.kept = empty
            method.end_task(task, Work(Batch(images, IMAGES.labels)))
            spans.append([basis @ basis.T for basis in method.kept.values()])
    assert_close(*spans)

    add_task(method, 1)
    scramble(*method.heads.parameters())
    sum(loss_of(method, SECOND_TASK).values()).backward()
    before = torch.cat([method.general.grad, method.experts[1].grad])
    with method.constrain_step():
        after = torch.cat([method.general.grad, method.experts[1].grad])
    assert_identical(after[:, 1], before[:, 1])
    for old, new, basis in zip(before[:, 0], after[:, 0], method.kept.values(), strict=True):
        assert_close(basis.T @ basis, torch.eye(basis.shape[1]).double())
        assert (new @ basis).norm() < 1e-9 * (old @ basis).norm()
        assert_close(new, old - old @ basis @ basis.T)


@pytest.mark.parametrize("images", [64, 24])
def test_pgps_official_basis_is_that_of_the_images_pca_scores(images):
    queries = 100 + torch.randn(images, 3, 64, generator=torch.Generator().manual_seed(0))  # the mean has the energy
    rows = queries.flatten(1).double()[torch.arange(64) % images]
    left, values, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    scores, products = (left * values)[:, :50], pgp.pca_score_products(queries)
    assert_close(products, scores @ scores.T)
    count = int(((values[:50] ** 4).cumsum(0) / (values[:50] ** 4).sum() < 0.5).sum())
    basis = pgp.grown(products, torch.zeros(64, 0).double(), 0.5, True)
    assert count > 1
    assert_close(basis @ basis.T, left[:, :count] @ left[:, :count].T)


def test_pgp_protects_official_directions_after_each_task():
    changes = NEEDS["pgp"] | {"method.directions": "official", "method.energy": 0.9, "train.epochs": 1}
    assert learned(tiny_config(changes, "pgp/digits")).model.report().metrics["protected_directions"] >= 2 * 3


def lgcl(**settings):
    return build("lgcl", start="wide", text_model=str(TINY_CLIP), text_weights="random", **settings)


@pytest.mark.parametrize("name", ["pgp", "lgcl"])
def test_with_nothing_protected_or_guided_it_has_dualprompts_loss_and_gradients(name):
    method = build("pgp", start="wide") if name == "pgp" else lgcl(task_guidance=0, class_guidance=0, expert_length=5)
    plain, found = build("dualprompt"), []
    plain.backbone = method.backbone
    plain.load_state_dict({key: method.state_dict()[key] for key in plain.state_dict()})
    for each in (method, plain):
        (loss := sum(loss_of(each, SECOND_TASK).values())).backward()
        with each.constrain_step():
            found.append({"loss": loss} | {key: p.grad for key, p in each.named_parameters() if p.requires_grad})
    assert_close(*found)


def test_lgcl_turns_the_key_to_its_tasks_sentence_and_features_to_their_classes():
    method = lgcl()
    sentences = method._text_side.encode(["cat or sea lion", "cat", "sea lion"], ["A photo of {}."], "cpu").double()
    stored = torch.cat([method.task_texts[1:], method.class_texts[2:]])
    assert_close(stored @ stored.T, sentences @ sentences.T, atol=1e-5, rtol=0)

    tasks, classes = (texts.copy_(F.normalize(torch.randn_like(texts))) for texts in method.buffers(recurse=False))
    parts, output, key = loss_of(method, SECOND_TASK), method(SECOND_TASK), method.keys[1]
    assert_close(parts["task_guidance"], 0.323 * (1 - cosine(key, tasks[1]) + cosine(key, tasks[0])))
    negatives = set()
    for feature, label, loss in zip(output.features, SECOND_TASK.labels, output.losses["class_guidance"], strict=True):
        rest = loss / 0.137 - 1 + cosine(feature, classes[label])
        (negative,) = (old for old in (0, 1) if torch.isclose(rest, cosine(feature, classes[old])))
        negatives.add(negative)
    assert negatives == {0, 1}
    assert reached(method, parts["task_guidance"]) == {"keys.1"}
    assert reached(method, parts["class_guidance"]) == {"general", "experts.1"}


def test_coda_prompt_s_at_full_size_is_coda_prompt():
    methods = []
    for name in ("coda-prompt-s", "coda-prompt"):
        with seeded("same"):
            methods.append(build(name, components=30, length=8))
    assert_identical(*(features_of(method, IMAGES) for method in methods))


@torch.no_grad()
def test_s_iprompts_routes_by_l1_distance_to_the_centres():
    method, query = build("s-iprompts", centres=1, length=2), torch.eye(32).double()[:1]
    method.centres.copy_(query.expand(2, 1, 32))
    method.centres[0, 0, 1:3], method.centres[1, 0, 1] = 0.3, 0.5
    assert (method.centres[:, 0] - query).norm(dim=1).argmin() == 0
    assert method.route(7 * query).tolist() == [1]

    vit = method.backbone.vit
    method.centres.copy_(F.normalize(vit(IMAGES.images[:2]))[:, None])
    for task, scores in enumerate(method.scores(features_of(method, IMAGES))[:2].view(2, 2, 2)):
        feature = vit.norm(with_tokens(vit, IMAGES.images[task], {0: method.prompts[task]})[0])
        assert_close(scores[task], method.heads.layers[task](feature))
        assert scores.flatten().softmax(0).view(2, 2)[1 - task].tolist() == [0, 0]
        assert scores[1 - task].softmax(0).tolist() == [0.5, 0.5]


def test_k_means_finds_clusters_and_copes_with_too_few_points():
    points = torch.tensor([[0.0, 0], [0, 1], [100, 0], [100, 3]])
    assert sorted(s_iprompts.k_means(points, 2).tolist()) == [[0, 0.5], [100, 1.5]]
    assert s_iprompts.k_means(points[[0, 1, 1, 1]], 3).tolist() == [[0, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(("name", "domains"), [("s-iprompts", True), ("s-liprompts", False)])
def test_with_the_route_forced_an_old_tasks_logits_never_change(name, domains):
    learner, method = started(name, domains=domains)
    method.route, found = lambda plain: torch.zeros(len(plain), dtype=torch.long), []
    for tasks in (1, 2):
        learner.run(through_task=tasks)
        found.append(method.scores(features_of(method))[:, : len(learner.scenario.tasks[0].classes)])
    assert (found[0] > LOWEST).all()
    assert_identical(*found)


@torch.no_grad()
def test_s_liprompts_with_real_words_as_its_prompt_scores_as_open_clip_does(tmp_path):
    import open_clip

    clip = saved_clip(tmp_path).double()
    learner, method = started("s-liprompts", {"backbone.name": str(tmp_path), "backbone.weights": "pretrained"})
    task, batch = learner.scenario.tasks[0], images_of(learner, 0)
    learner.model.add_task(task)
    method.heads.layers[0].encode()  # before the names are read, which must leave no trace
    method.begin_task(task, Work(batch))
    method.heads.layers[0].prompt.copy_(clip.token_embedding(open_clip.tokenize("a photo of a")[0, 1:5]))
    live = method.scores(features_of(method, batch))
    method.end_task(task, Work(batch))

    prompts = method.prompts[0].expand(len(batch), -1, -1)
    clip.visual.ln_pre.register_forward_pre_hook(lambda _, inputs: torch.cat([inputs[0], prompts], dim=1))
    texts = clip.encode_text(open_clip.tokenize(["a photo of a cat.", "a photo of a sea lion."], 16), normalize=True)
    expected = clip.logit_scale.exp() * clip.encode_image(batch.images, normalize=True) @ texts.T
    assert_close([live, method.scores(features_of(method, batch))], [expected] * 2, atol=1e-5, rtol=0)
    with pytest.raises(InputError, match=r"method.text_length is 14, but this CLIP has room for only 13"):
        started("s-liprompts", {"method.text_length": 14})


def plain_hsic(first, second, width):
    count = len(first)
    centring = torch.eye(count).double() - 1 / count
    one, other = ((-(x[:, None] - x).square().mean(2) / (2 * width**2)).exp() for x in (first, second))
    return (one @ centring @ other @ centring).trace() / (count - 1) ** 2


def test_hsic_is_symmetric_and_zero_for_a_constant():
    first, second, constant = (hsicbo.kernel(x.double(), 1) for x in (*torch.randn(2, 6, 3), torch.ones(6, 2)))
    assert hsicbo.hsic(first, second) > 1e-4
    assert_close(hsicbo.hsic(first, second), hsicbo.hsic(second, first))
    assert_close([hsicbo.hsic(first, constant).item(), hsicbo.hsic(constant, first).item()], [0.0, 0.0])


def test_hsicbo_has_the_batchs_hsic_and_steps_past_old_classes_mean_inputs():
    learner, method = started("hsicbo", {"method.alpha": 1e-6})
    learner.run(through_task=1)
    old = images_of(learner, 0)
    with torch.no_grad():
        inputs = method.activations(method.backbone(old.images))[:-1]
    means = [torch.stack([rows[old.labels == label].mean(0) for label in (0, 1)]) for rows in inputs]
    closed_forms = [1e-6 * torch.linalg.inv(1e-6 * torch.eye(64).double() + rows.T @ rows) for rows in means]
    assert_close(list(method.projectors), closed_forms, atol=1e-6, rtol=0)

    begin_task, before, parts = method.begin_task, copied(method), {}
    (batch,) = learner.model.reader(learner.scenario).read(
        [Request(tuple(learner.scenario.tasks[1].rows["train"][::-3].tolist()))]
    )

    def and_check(task, work):
        begin_task(task, work)
        frozen, *hidden, _ = method.activations(method.backbone(batch.images))
        labels = F.one_hot(batch.labels - 2, 2).double()
        parts["expected"] = sum(plain_hsic(z, frozen, 5) - 500 * plain_hsic(z, labels, 5) for z in hidden)
        with torch.enable_grad():
            parts.update(loss_of(method, batch))
            assert reached(method, parts["hsic"]) == {"layers.0.weight", "layers.1.weight"}
            assert reached(method, parts["cross_entropy"]) == {"layers.2.weight"}

    method.begin_task = and_check
    learner.run(through_task=2)
    assert_close(parts["hsic"], parts["expected"], atol=0, rtol=1e-6)
    assert_close(method.vectors @ method.vectors.T, torch.eye(4).double())
    for index, (layer, rows) in enumerate(zip(method.layers, means, strict=True)):
        change = layer.weight - before[f"layers.{index}.weight"]
        assert (rows @ change.T).norm() < 1e-4 * change.norm()
    assert not method.kept


def test_an_augmented_collection_has_the_views_that_an_augmented_sum_has():
    learner, _ = started("ovor", {"images.augment": "crop"})
    work = learner._work(learner.scenario.tasks[0])
    with seeded("views"):
        views = work.collect(lambda batch: {"images": batch.images}, augmented=True)["images"]
    with seeded("views"):
        assert_close(
            views.sum(0), work.sum_over_task(lambda batch: {"sum": batch.images.sum(0)}, augmented=True)["sum"]
        )
    assert not torch.equal(views, images_of(learner, 0).images)
