from dataclasses import asdict

import pytest

from ferryman import FerrymanError
from ferryman.training.optimisers import learning_rate
from ferryman.training.plan import Request
from ferryman.training.recipe import PACKAGED, Optimiser, load_recipe


@pytest.mark.parametrize("name", PACKAGED)
@pytest.mark.parametrize("arch", ["smallnet", "convnet", "resnet18"])
def test_a_copy_of_a_packaged_recipe_is_valid_and_the_same(name, arch):
    copy = load_recipe(PACKAGED[name], None, arch)
    assert asdict(copy.head) == asdict(load_recipe(name, None, arch).head)
    assert copy.objective.items() >= load_recipe(name, None, arch).objective.items()


def test_a_users_keys_win_over_the_packaged_ones_for_the_network():
    recipe = load_recipe({"optimiser": {"lr": 0.5}}, "simclr", "convnet")
    assert (recipe.method, recipe.optimiser.lr, recipe.optimiser.name) == ("simclr", 0.5, "muon")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[objective]\ntemprature = 0.1",
            r"objective.temprature is unknown.*objective.temperature",
        ),
        ("[optimizer]\nlr = 1", "nearest key is optimiser"),
        ("[optimiser]\nlr = 'fast'", "optimiser.lr is 'fast', but must be a number"),
        ("[head]\nhidden = [1.5]", "head.hidden"),
        ("batch_size = true", "whole number"),
        ("[arch.convnet.views]\nhues = 0.1", "arch.convnet.views.hue"),
        ("[views]\ncrop_area = [0.9, 0.1]", "crop_area"),
        ("views_per_image = 1", "views_per_image must be at least 2"),
        ("view_scale = 1.5", "view_scale must be"),
        ("[matcher.critic.objective]\ncritics = 1", "matcher.critic.objective.critic"),
        ("[objective]\nparts = 9999", "parts is 9999"),
        ("method = 'simclrr'", "Did you mean 'simclr'"),
        ("lr = = 1", "not valid TOML"),
    ],
)
def test_bad_recipes_are_refused_by_key(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(FerrymanError, match=message):
        Request(recipe=tmp_path / "mine.toml").recipe_for("convnet")


def test_warm_up_and_cosine_decay():
    settings = Optimiser(lr=2.0, warmup_share=0.2)
    assert [learning_rate(settings, x) for x in (0.1, 0.2, 0.6, 1)] == pytest.approx([1, 2, 1, 0])
    assert learning_rate(Optimiser(lr=2.0, warmup_share=0.2, decay="linear"), 0.4) == pytest.approx(
        1.5
    )
