"""Tiny transformers models with random weights."""

import torch
import transformers

_SMALL = {
    "vocab_size": 99,
    **dict.fromkeys(("hidden_size", "n_embd", "d_model", "dim"), 32),
    **dict.fromkeys(("intermediate_size", "d_ff", "hidden_dim", "moe_intermediate_size"), 16),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "intermediate_size_mlp"), 16),
    **dict.fromkeys(("num_hidden_layers", "n_layer", "n_layers", "num_layers"), 2),
    **dict.fromkeys(("num_decoder_layers", "encoder_layers", "decoder_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "n_head", "n_heads", "num_heads"), 4),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("num_key_value_heads", "num_local_experts", "rotary_dim"), 4),
    **dict.fromkeys(("head_dim", "d_kv", "kv_lora_rank", "q_lora_rank", "v_head_dim"), 8),
    **dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim"), 8),
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}


def tiny(family, head="AutoModelForCausalLM", **settings):
    kind = transformers.CONFIG_MAPPING[family]
    known = kind().to_dict()
    config = kind(**{key: value for key, value in _SMALL.items() if key in known} | settings)
    return getattr(transformers, head).from_config(config).eval()


def tokens(length=16):
    return torch.randint(3, 99, (2, length))
