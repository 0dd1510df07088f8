import numpy as np
import pytest

from brdro_pipe import UserError
from brdro_pipe.configs.layers import dataset_names, parse_betas, preset_layer, user_layer, validated
from brdro_pipe.configs.settings import DataSettings, Settings


def test_betas_are_log_spaced():
    np.testing.assert_allclose(parse_betas("1e-3:10:16"), np.geomspace(1e-3, 10, 16), rtol=1e-5)
    assert parse_betas("0.01, 0.1") == [0.01, 0.1]


def test_options_override_a_config_saved_by_windows(tmp_path):
    (tmp_path / "a.toml").write_text("[train]\r\nlr = 0.5\r\nepochs = 9\r\n", encoding="utf-8-sig")
    assert user_layer(tmp_path / "a.toml", {"lr": 0.1, "epochs": None}) == {"train": {"lr": 0.1, "epochs": 9}}


@pytest.mark.parametrize(
    ("config", "nearest"), [({"trian": {}}, "train"), ({"train": {"batchsize": 3}}, "batch_size")]
)
def test_an_unknown_setting_gets_the_nearest_name(config, nearest):
    with pytest.raises(UserError, match=f"Did you mean '{nearest}'"):
        user_layer(config, {})


def test_an_option_of_another_stage_is_refused():
    with pytest.raises(UserError, match="Unknown setting 'epochs'"):
        user_layer(None, {"epochs": 3}, ["adversary"])


@pytest.mark.parametrize("name", dataset_names())
def test_every_preset_is_valid(name):
    assert validated(Settings, preset_layer(DataSettings(dataset=name))).train.epochs > 0
