"""L2P, DualPrompt and CODA-Prompt against their formulas, stated plainly for one image at a time."""

import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from timm.models import Eva
from torch.testing import assert_close

from cl_core.data.batches import Batch
from cl_core.errors import InputError
from cl_core.seeding import seeded
from cl_core.training.sequence import ALONE
from cl_core.training.settings import TrainSettings
from cl_core.training.sharding import Shard
from cl_core.training.voting import hold_vote
from tests.cl_core.methods.cases import NEEDS
from tests.cl_core.methods.plain_prompts import SHAPE, add_task, build, cosine, embedded, some_batch, with_prefixes
from tests.tiny import assert_identical, learner_for, tiny_config

NO_LOSS = {"cross_entropy": torch.tensor(0.0)}


@pytest.fixture(autouse=True)
def _seeded():
    with seeded("rivals"):
        yield


def test_l2p_reads_the_mean_output_of_each_images_best_prompts():
    method, batch = build("l2p", start="wide", pull=0.5), some_batch()
    vit, output, matches, picks = method.backbone.vit, method(batch), [], set()

    for image, feature in zip(batch.images, output.features, strict=True):
        cosines = [cosine(vit(image[None])[0], key) for key in method.keys]
        best = sorted(range(10), key=cosines.__getitem__, reverse=True)[:4]
        tokens = torch.cat([*method.prompts[best], embedded(vit, image)])
        assert_close(feature, vit.norm(vit.blocks(tokens[None]))[0, :40].mean(0))
        matches.append(sum(cosines[index] for index in best))
        picks.add(frozenset(best))

    assert len(picks) > 1
    assert_close(output.losses["pull"].mean(), -0.5 * sum(matches) / 12)


def test_l2ps_whole_batch_elects_the_prompts_in_training_and_not_in_prediction():
    method, batch = build("l2p", start="wide", batch_vote=True), replace(some_batch(), seeds=tuple(range(12)))
    vit = method.backbone.vit
    cosines = torch.stack([torch.stack([cosine(query, key) for key in method.keys]) for query in vit(batch.images)])
    picks = cosines.topk(4).indices
    votes = Counter(picks.flatten().tolist())
    elected = sorted(range(10), key=lambda prompt: -votes[prompt])[:4]
    assert any(set(own) != set(elected) for own in picks.tolist())

    hold_vote(method.train(), Shard(batch, 12), ALONE, micro_batch_size=5)
    outputs = [method(part) for part in batch.split(1)]

    for image, output, own in zip(batch.images, outputs, cosines, strict=True):
        tokens = torch.cat([*method.prompts[elected], embedded(vit, image)])
        assert_close(output.features[0], vit.norm(vit.blocks(tokens[None]))[0, :40].mean(0))
        assert_close(output.losses["pull"][0], -own[elected].sum())
    assert_close(method.eval()(batch).losses["pull"], -cosines.topk(4).values.sum(1))


@pytest.mark.parametrize("training", [True, False])
def test_dualprompt_trains_the_newest_expert_and_tests_with_the_best_matching_one(training):
    method, batch = build("dualprompt", start="wide", expert_length=3).train(training), some_batch()
    vit = method.backbone.vit
    method.experts[1].data.uniform_(-1, 1)
    method.keys[0].data, method.keys[1].data = vit(batch.images[:2])
    output, picks = method(batch), set()

    for image, feature, pull in zip(batch.images, output.features, output.losses["pull"], strict=True):
        cosines = [cosine(vit(image[None])[0], key) for key in method.keys]
        chosen = 1 if training else cosines.index(max(cosines))
        assert_close(feature, with_prefixes(vit, image, [*method.general, *method.experts[chosen]]))
        assert_close(pull, -cosines[chosen])
        picks.add(chosen)

    assert picks == ({1} if training else {0, 1})


def test_a_new_expert_is_a_copy_with_a_key_of_its_own_and_a_head_at_zero():
    method = build("dualprompt")

    assert_identical(method.experts[1], method.experts[0])
    assert method.experts[1].data_ptr() != method.experts[0].data_ptr()
    assert not torch.equal(*method.keys)
    assert 0 <= method.keys[1].min() < method.keys[1].max() < 0.01
    assert not any(part.any() for part in method.heads.rows())


def components(method, block):
    """(prompt, key, weighting) for each component of the block."""
    tasks = ((task.prompts[block], task.keys[block], task.weightings[block]) for task in method.by_task)
    return [component for task in tasks for component in zip(*task, strict=True)]


def test_coda_prompt_weighs_all_components_by_cosine_and_penalises_their_overlap():
    method, batch = build("coda-prompt", components=6, orthogonality=0.1), some_batch()
    vit = method.backbone.vit
    for parameter in method.by_task.parameters():
        parameter.data.normal_()

    for image, feature in zip(batch.images, method(batch).features, strict=True):
        query = vit(image[None])[0]
        prompts = [sum(cosine(query * a, k) * p.view(8, 32) for p, k, a in components(method, b)) for b in range(5)]
        assert_close(feature, with_prefixes(vit, image, [(prompt[:4], prompt[4:]) for prompt in prompts]))

    stacks = [torch.stack(rows) for block in range(5) for rows in zip(*components(method, block), strict=True)]
    penalty = sum(((rows @ rows.T - torch.eye(6)) ** 2).mean() for rows in stacks)
    assert_close(method.loss(NO_LOSS, 12)["orthogonality"], 0.1 * penalty)


def test_new_components_are_orthonormal_and_orthogonal_to_trained_ones():
    method = build("coda-prompt", tasks=1, components=6, planned_tasks=2)
    for parameter in method.by_task.parameters():
        parameter.data.normal_()

    add_task(method, 1)

    for rows in map(torch.stack, zip(*components(method, 4), strict=True)):
        assert_close(rows[3:] @ rows.T, torch.eye(6).double()[3:])


def test_coda_prompt_says_when_it_is_full():
    with pytest.raises(InputError, match=r"full after task 2.*method\.planned_tasks=3"):
        add_task(build("coda-prompt", components=6), 2)


@pytest.mark.parametrize(
    ("name", "frozen", "moving"),
    [
        ("l2p", ["heads.layers.0"], ["prompts", "keys"]),
        ("dualprompt", ["heads.layers.0", "experts.0", "keys.0"], ["general"]),
        ("coda-prompt", ["heads.layers.0", "by_task.0"], []),
    ],
)
def test_the_second_task_moves_only_what_tasks_share(name, frozen, moving):
    learner = learner_for(tiny_config(NEEDS.get(name, {}) | {"train.weight_decay": 0.01}, f"{name}/digits"))
    learner.run(through_task=1)
    before = learner.snapshot().part("method")
    learner.run(through_task=2)
    after = learner.snapshot().part("method")

    assert all(key.startswith((*frozen, *moving)) for key in before)
    assert {key for key in before if not torch.equal(before[key], after[key])} == set(moving)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dualprompt", {"expert_blocks": 5}, "expert_blocks is 7, but the backbone has only 6 blocks"),
        ("coda-prompt", {"blocks": 7}, "blocks is 7, but the backbone has only 6 blocks"),
        ("coda-prompt", {"components": 1}, "each of 2 tasks needs one"),
        ("coda-prompt", {"components": 33}, "room for only 32 orthogonal ones"),
        ("coda-prompt", {"components": 6, "planned_tasks": 1}, "full after task 1"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        build(name, **settings)


def test_a_backbone_that_takes_no_prefixes_is_refused():
    with pytest.raises(InputError, match="needs timm's standard ViT block"):
        build("dualprompt", vit=Eva(**SHAPE))


def test_prompts_that_stay_get_no_rotary_position():
    vit = Eva(**SHAPE, use_rot_pos_emb=True, global_pool="token")
    method, images = build("l2p", vit=vit, start="wide", pool=1, top_k=1), some_batch().images
    features = method(Batch(images, torch.zeros(12))).features

    # timm leaves the leading tokens unrotated, so the plain way is to put the prompt among them.
    tokens, rope = vit._pos_embed(vit.patch_embed(images))
    tokens = torch.cat([method.prompts.expand(12, -1, -1), tokens], dim=1)
    for block in vit.blocks:
        block.attn.num_prefix_tokens += 10
        tokens = block(tokens, rope=rope)
    assert_close(features, F.layer_norm(tokens, (32,), eps=1e-6)[:, :10].mean(1), atol=1e-5, rtol=0)


def test_the_cosine_schedule_is_a_quarter_wave_over_the_epochs():
    rates = [TrainSettings(lr=2, epochs=3, lr_schedule="cosine").rate(epoch) for epoch in range(3)]
    assert rates == pytest.approx([2, 2 * math.cos(0.2475 * math.pi), 2 * math.sin(0.005 * math.pi)])
    assert TrainSettings(lr=2, epochs=1, lr_schedule="cosine").rate(0) == 2
