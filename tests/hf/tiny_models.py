"""Every rotary family of transformers as a tiny model with random weights, and an input for it.

Heads keep the width that they have in the family's default config. Only their number shrinks.
"""

import copy
import dataclasses
import functools
import importlib
import inspect
import re
import sys

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

LENGTH, GRID, LAYERS, HEADS = 11, (4, 6), 6, 2
PATCHES = GRID[0] * GRID[1]

_WIDTHS = ("hidden_size", "n_embd", "d_model", "embed_dim")
_HEADS = ("num_attention_heads", "num_heads", "n_head", "n_heads", "encoder_num_attention_heads")
# A size whose name matches shrinks to at most this.
_LIMITS = {
    r"^(num_hidden_layers|num_layers|n_layers?|depth)$": LAYERS,
    r"_heads$|^n_head$": HEADS,
    r"^(?!zero).*(num|n)_.*experts$|zero_expert_num": 4,
    r"experts_per_tok|moe_topk|^moe_k$": 2,
    r"^(n_group|topk_group)$": 1,
    r"vocab_size(_per_layer_input|_base)?$|codebook_size|group_vocab": 64,
    r"intermediate_size|(ffn|moe|out)_hidden_size|ffn_dim|expert_dim|_rank$|lowrank": 16,
    r"mamba_d_state|chunk_size$|hidden_size_per_layer_input": 16,
    r"^patch_size$": 2,
}
_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
_EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
_GLM4V = {"hidden_size": 256, "partial_rotary_factor": 0.5}
_FLOW = {"flow_head_config": {"condition_dim": 128}}
_BY_TYPE = {"rope_type": "default", "rope_theta": 3e4}

# What a family needs besides, to be built, to be small or to have attention.
_NEEDS = {
    "bamba": {"attn_layer_indices": [1, 4]},
    "chameleon": {"vocabulary_map": {"<image>": 1}},
    "cohere_asr_v2_encoder": {"num_mel_bins": 64},
    "cohere_compass_text": {
        "layer_types": [_SLIDING, _FULL] * 3,
        "rope_parameters": {_SLIDING: _BY_TYPE, _FULL: None},
    },
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * LAYERS},
    "deepseek_v2": _EXPERTS,
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
    "dory": {"n_input_layers": 2, "n_output_layers": 2},
    "dots1": _EXPERTS,
    "dots3_note_audio_encoder": {"adapter_input_size": 128},
    "dots3_note_text": {"swa_num_attention_heads": 2, "swa_num_key_value_heads": 2},
    "dots3_note_vision_encoder": {"pyramid_num_routed": [0] * LAYERS, "adapter_in_dim": 128},
    "ernie4_5_vl_moe_text": {"moe_intermediate_size": [16, 16]},
    "esm": {"vocab_size": 64, "pad_token_id": 1, "position_embedding_type": "rotary"},
    "gemma3n_text": {"num_hidden_layers": 10, "num_kv_shared_layers": 5},
    "glm4_moe": {"head_dim": 128},
    "glm4v_moe_text": _GLM4V,
    "glm4v_text": _GLM4V,
    "glm_image_text": _GLM4V,
    "gradium_phonon_tts": _FLOW,
    "granitemoehybrid": {"layer_types": [_LINEAR, _FULL] * 3, "position_embedding_type": "rope"},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", _FULL] * 3},
    "mimi": {"upsample_groups": 1},
    "mimi_decoder": {"upsample_groups": 1},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "ministral": {"head_dim": 128},
    "moonshine_streaming": {"num_key_value_heads": HEADS},
    "moshi": {"audio_vocab_size": 64},
    "nemotron": {"num_key_value_heads": HEADS},
    "nemotron3_5_transcribe_word_timestamp": {"blank_token_id": 0},
    "pocket_tts": _FLOW,
    "pocket_tts_audio_tokenizer": {"upsample_groups": 1},
    "pocket_tts_audio_tokenizer_decoder": {"upsample_groups": 1},
    "qwen2_5_omni_talker": {"embedding_size": 256},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 16},
    "qwen3_omni_moe_text": {"head_dim": 128},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
    "sam3_vit_model": {"image_size": 8, "pretrain_image_size": 8, "window_size": 4},
    "step3p5": {"layer_types": [_FULL, _SLIDING] * 3, "sliding_window": 8},
    "t5_gemma_module": {"dropout_rate": 0.0},
    "t5gemma2_decoder": {"dropout_rate": 0.0},
    "t5gemma2_text": {"dropout_rate": 0.0},
    "zamba2": {"layers_block_type": [_LINEAR, "hybrid"] * 3, "use_mem_rope": True},
}
# Where the config does not lead to the model that rotates.
_MODELS = {
    "moonshine": "MoonshineDecoder",
    "moonshine_streaming": "MoonshineStreamingDecoder",
    "t5_gemma_module": "T5GemmaEncoder",
}


def config_class(model_type):
    if model_type in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[model_type]
    return rotary_families()[model_type]


@functools.cache
def rotary_families():
    """The config classes that have a setting for rotary, by model type."""
    found = {}
    for registered in transformers.CONFIG_MAPPING.values():
        for kind in vars(sys.modules[registered.__module__]).values():
            is_config = isinstance(kind, type) and issubclass(kind, PreTrainedConfig)
            if is_config and kind.model_type and "text_config" not in kind.sub_configs:
                names = " ".join(field.name for field in dataclasses.fields(kind))
                if re.search(r"rotary|(\b|_)rope", names) or kind.model_type == "vjepa2":
                    found.setdefault(kind.model_type, kind)
    return dict(sorted(found.items()))


def tiny_settings(model_type):
    """What to pass to the family's config class."""
    return _shrunk(config_class(model_type)) | copy.deepcopy(_NEEDS.get(model_type, {}))


def _shrunk(kind):
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    settings = {}
    for key, value in defaults.items():
        limits = [limit for pattern, limit in _LIMITS.items() if re.search(pattern, key)]
        if type(value) is int and limits and value > limits[0]:
            settings[key] = limits[0]
        elif type(value) is int and re.search("(pad|bos|eos)_token_id", key):
            settings[key] = 0
    heads = next((defaults[key] for key in _HEADS if type(defaults.get(key)) is int), HEADS)
    for key, part in kind.sub_configs.items():
        if issubclass(part, PreTrainedConfig):
            settings[key] = _shrunk(part)
    for key in _WIDTHS:
        if type(defaults.get(key)) is int:
            settings[key] = defaults[key] // heads * min(heads, HEADS)
    return settings


def tiny_model(model_type, settings):
    kind = config_class(model_type)
    config = kind(
        **copy.deepcopy(settings), attn_implementation="eager", experts_implementation="eager"
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = _model_class(kind)(config).eval()
        for name, weight in model.state_dict().items():
            if "experts" in name:  # some families leave these as the memory was
                weight.normal_(std=0.02)
            elif weight.is_floating_point() and not weight.any():  # or all keys might be zero
                weight.fill_(0.1)
    return model


def _model_class(kind):
    named = transformers.models.auto.modeling_auto.MODEL_MAPPING_NAMES.get(kind.model_type)
    if (
        kind.model_type not in _MODELS
        and isinstance(named, str)
        and hasattr(transformers, named)
        and "For" not in named
    ):
        return getattr(transformers, named)
    module = importlib.import_module(kind.__module__.replace(".configuration_", ".modeling_"))
    if kind.model_type in _MODELS:
        return getattr(module, _MODELS[kind.model_type])
    for model in vars(module).values():
        if (
            isinstance(model, type)
            and issubclass(model, PreTrainedModel)
            and "forward" in vars(model)
        ):
            takes = getattr(inspect.signature(model).parameters.get("config"), "annotation", None)
            if takes in (kind, kind.__name__) or model.config_class is kind:
                return model
    raise LookupError(f"No model takes a {kind.__name__}.")


def example(model):
    """Arguments for the model: tokens, an image, or sound."""
    takes, config = inspect.signature(model.forward).parameters, model.config
    if config.model_type in _EXAMPLES:
        return _EXAMPLES[config.model_type](config)
    first = next(iter(takes))
    if "grid_thw" in takes:
        frames = getattr(config, "temporal_patch_size", getattr(config, "patch_temporal", 1))
        shape = _PATCHES.get(config.model_type, (PATCHES, 12 * frames))
        inputs = {first: torch.randn(shape), "grid_thw": _GRID_THW}
        return inputs | ({"merge_sizes": torch.tensor([2])} if "merge_sizes" in takes else {})
    if first == "pixel_values":
        return {first: torch.randn(1, 3, *(2 * side for side in GRID))}
    if first == "input_values":
        return {first: torch.randn(1, 1, 9600)}
    if first == "input_features":
        return {first: torch.randn(1, 90, config.num_mel_bins)}
    if first == "input_ids" and config.model_type not in _EMBEDDED:
        return {first: torch.arange(3, 3 + LENGTH)[None]}
    return {"inputs_embeds": _tokens(config)}


def _tokens(config, length=LENGTH):
    return torch.randn(1, length, config.hidden_size)


def _decoding(config):
    width = getattr(config, "encoder_config", config).hidden_size
    return {"inputs_embeds": _tokens(config), "encoder_hidden_states": torch.randn(1, 3, width)}


_GRID_THW = torch.tensor([[1, *GRID]])
_PATCHES = {"kimi_k25_vision": (PATCHES, 3, 2, 2), "paddleocr_vl_vision": (1, PATCHES, 3, 2, 2)}
_EMBEDDED = (
    "csm",
    "kyutai_speech_to_text",
    "qwen3_omni_moe_talker_code_predictor",
    "qwen3_omni_moe_talker_text",
)
_EXAMPLES = {
    "blt_local_decoder": lambda c: {
        "inputs_embeds": _tokens(c),
        "patch_embeds": torch.randn(1, 2, c.hidden_size_global),
    },
    "blt_local_encoder": lambda c: {
        "inputs_embeds": _tokens(c),
        "patch_ids": torch.zeros(1, LENGTH, dtype=torch.long),
        "num_patches": 1,
    },
    "deepseek_ocr2_encoder": lambda c: {"inputs_embeds": _tokens(c), "num_patches": 4},
    "dia_decoder": lambda c: {
        "input_ids": torch.randint(9, (1, LENGTH, c.num_channels)),
        "encoder_hidden_states": torch.randn(1, 3, c.cross_hidden_size),
    },
    "dots3_note_audio_encoder": lambda c: {
        "input_features": torch.randn(1, c.feature_size, 96),
        "chunk_sample_lengths": torch.tensor([96 * c.hop_length]),
    },
    "gemma4_vision": lambda c: {
        "pixel_values": torch.rand(1, 18, 12),
        "pixel_position_ids": torch.cartesian_prod(torch.arange(3), torch.arange(6))[None],
    },
    "glmasr_encoder": lambda c: {"input_features": torch.randn(1, c.num_mel_bins, 40)},
    "idefics": lambda c: {
        "input_ids": torch.arange(3, 3 + LENGTH)[None],
        "image_encoder_embeddings": torch.randn(1, 1, 3, c.vision_config.embed_dim),
        "image_attention_mask": torch.ones(1, LENGTH, 1),
    },
    "inkling2_vision": lambda c: {
        "pixel_values": torch.randn(PATCHES, 4, 4, 3),
        "image_grid_thw": _GRID_THW,
    },
    "liquid_codec_decoder": lambda c: {"latents": torch.randn(1, 48, LENGTH)},
    "liquid_codec_encoder": lambda c: {"input_features": torch.randn(1, 1923, 48)},
    "mimi_decoder": lambda c: {"latents": _tokens(c).mT},
    "muse_glimmer_assistant": lambda c: {
        "noise_embeds": _tokens(c),
        "context_hidden_states": torch.randn(1, 0, c.hidden_size * len(c.target_layer_ids)),
    },
    "pocket_tts_audio_tokenizer_decoder": lambda c: {"latents": torch.randn(1, c.hidden_size, 2)},
    "sam3_vit_model": lambda c: {"pixel_values": torch.randn(1, 3, 8, 8)},
    "moonshine_streaming": _decoding,
    "t5gemma2_decoder": _decoding,
    "voxtral_realtime_text": lambda c: {"inputs_embeds": _tokens(c), "t_cond": _tokens(c, 1)},
    "timesfm2_5": lambda c: {"past_values": torch.randn(1, LENGTH * c.patch_length)},
    "voxtral_realtime_encoder": lambda c: {"inputs_embeds": _tokens(c)},
}
