"""What the guide says of foundation models is what the audit finds in small ones."""

import pytest
import torch
import transformers

import posenc
from posenc.auditing.loaders.examples import example_for
from posenc.guide.foundation import FORECASTERS
from tests.auditing.families import tiny

T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "pad_token_id": 0}
CHRONOS = {"context_length": 64, "quantiles": [0.5], "input_patch_size": 4, "input_patch_stride": 4}


def of_transformers(family, **settings):
    model = tiny(family, "AutoModel", **settings)
    return model, example_for(model)


def bolt():
    from chronos.chronos_bolt import ChronosBoltModelForForecasting

    config = transformers.T5Config(**T5, decoder_start_token_id=0)
    config.chronos_config = CHRONOS | {"prediction_length": 4}
    return ChronosBoltModelForForecasting(config), {"context": torch.randn(2, 64)}


def chronos_2():
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    config = Chronos2CoreConfig(**T5)
    config.chronos_config = CHRONOS | {"output_patch_size": 4, "use_reg_token": True}
    return Chronos2Model(config), {"context": torch.randn(2, 64)}


BUILDERS = {
    "PatchTST": lambda: of_transformers(
        "patchtst", context_length=96, patch_length=16, patch_stride=8
    ),
    "Chronos-Bolt": bolt,
    "Chronos-2": chronos_2,
    "TimesFM 2.0": lambda: of_transformers("timesfm", patch_length=4),
    "TimesFM 2.5": lambda: of_transformers("timesfm2_5", patch_length=4),
}


@pytest.mark.parametrize("said", FORECASTERS, ids=lambda one: one.name)
def test_the_audit_finds_what_the_guide_says(said):
    report = posenc.audit(*BUILDERS[said.name](), max_length=128)
    assert said.finding in report.findings["attention"].evidence.lower()
