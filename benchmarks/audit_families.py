"""Audits a tiny random model of each of many transformers families. None should fail or crash.

    python benchmarks/audit_families.py [FAMILY ...] [--results FILE]

With --results, each report is added to FILE as it ends, and those already there are not run again.
"""

import argparse
import json
import re
import time
from collections import Counter
from pathlib import Path

import torch
import transformers

import posenc
from posenc.auditing.loaders.examples import example_for

SMALL = {
    "vocab_size": 99,
    **dict.fromkeys(("hidden_size", "n_embd", "d_model", "dim", "embedding_size", "emb_dim"), 32),
    **dict.fromkeys(("intermediate_size", "d_ff", "hidden_dim", "moe_intermediate_size"), 16),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "ffn_dim", "d_inner"), 16),
    **dict.fromkeys(("intermediate_size_mlp", "shared_expert_intermediate_size"), 16),
    **dict.fromkeys(("num_hidden_layers", "n_layer", "n_layers", "num_layers"), 2),
    **dict.fromkeys(("num_decoder_layers", "encoder_layers", "decoder_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "n_head", "n_heads", "num_heads"), 4),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("num_key_value_heads", "num_local_experts", "num_experts", "rotary_dim"), 4),
    **dict.fromkeys(("head_dim", "d_kv", "d_head", "kv_lora_rank", "q_lora_rank", "v_head_dim"), 8),
    **dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "patch_size"), 8),
    **dict.fromkeys(("sliding_window", "attention_chunk_size", "local_attention"), 40),
    "num_experts_per_tok": 2,
    "image_size": 32,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "decoder_start_token_id": 0,
}
MIXED = {"layer_types": ["sliding_attention", "full_attention"]}
LAGS = {"prediction_length": 8, "context_length": 32, "num_time_features": 2}
WAVES = {"conv_dim": (8, 8), "conv_stride": (5, 4), "conv_kernel": (10, 8)}
WAVES |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
STAGES = {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4, "patch_size": 2}
GRID = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
PATCHES = {"context_length": 96, "patch_length": 16, "patch_stride": 8, "num_input_channels": 2}


def plain(names):
    return {name: {} for name in names.split()}


# By the class that builds them: each family, and what it needs besides being small.
FAMILIES = {
    "AutoModelForCausalLM": {
        **plain("llama mistral mixtral qwen2 qwen3 qwen3_moe gemma phi phi3 olmo olmo2 granite"),
        **plain("cohere stablelm starcoder2 gpt2 gpt_neox gptj codegen gpt_bigcode bloom mpt"),
        **plain("falcon xglm biogpt ctrl glm persimmon nemotron helium hunyuan_v1_dense"),
        **plain("deepseek_v3 llama4_text diffllama mamba openai-gpt"),
        **dict.fromkeys(("gemma2", "gemma3_text", "cohere2", "gpt_oss", "olmo3"), MIXED),
        "opt": {"word_embed_proj_dim": 32},
        "smollm3": {"no_rope_layer_interval": 2},
        "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 40},
    },
    "AutoModelForSeq2SeqLM": plain("t5 mt5 bart mbart pegasus marian m2m_100"),
    "AutoModel": {
        **plain("bert roberta distilbert albert electra deberta mpnet roformer modernbert"),
        **plain("xlnet convbert nystromformer"),
        "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
        "longformer": {"attention_window": 8},
        "esm": {"position_embedding_type": "rotary", "mask_token_id": 2},
        **dict.fromkeys(("qwen2_vl_text", "qwen3_vl_text"), GRID),
        **plain("vit deit dinov2 dinov3_vit clip_vision_model siglip_vision_model"),
        "beit": {"use_relative_position_bias": True},
        **dict.fromkeys(("swin", "swinv2"), STAGES),
        "segformer": {"hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "image_size": 64},
        "convnext": {"hidden_sizes": [8] * 4, "depths": [1] * 4, "patch_size": 2},
        "timesformer": {"num_frames": 8},
        "whisper": {"max_source_positions": 50},
        **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), WAVES),
        "wav2vec2-bert": {},
        "audio-spectrogram-transformer": {"max_length": 64, "num_mel_bins": 32, "patch_size": 16},
        **dict.fromkeys(("patchtst", "patchtsmixer"), PATCHES),
        "timesfm": {"patch_length": 8, "use_positional_embedding": True},
        "timesfm2_5": {"patch_length": 8},
        **dict.fromkeys(("time_series_transformer", "informer"), LAGS),
    },
}


def build(family, head="AutoModel", **settings):
    torch.manual_seed(0)
    kind = transformers.CONFIG_MAPPING[family]
    known = kind().to_dict()
    config = kind(**{name: x for name, x in SMALL.items() if name in known} | settings)
    model = getattr(transformers, head).from_config(config)
    for name, weight in model.named_parameters():
        if re.search("position|time_emb", name) and weight.requires_grad and not weight.any():
            torch.nn.init.normal_(weight, std=0.02)  # as training would leave it
    return model


def example(model):
    if model.main_input_name != "input_ids":
        return example_for(model)
    ids = torch.randint(3, 99, (2, 24))
    if "mrope_section" not in (getattr(model.config, "rope_parameters", None) or {}):
        return ids
    cells = torch.arange(24)
    positions = torch.stack((cells // 12, cells // 4 % 3, cells % 4))
    return {"input_ids": ids, "position_ids": positions[:, None].repeat(1, 2, 1)}


def measure(family, head):
    model, began = build(family, head, **FAMILIES[head][family]), time.process_time()
    try:
        findings = posenc.audit(model, example(model), max_length=160).to_dict()["findings"]
    except Exception as error:
        findings = {"audit": {"status": "crash", "evidence": repr(error)}}
    for finding in findings.values():
        if "cannot handle" in finding["evidence"]:  # a crash that the audit has contained
            finding["status"] = "crash"
    return {"family": family, "seconds": time.process_time() - began, "findings": findings}


def show(result):
    findings = result["findings"]
    warned = ", ".join(check for check, found in findings.items() if found["status"] == "warn")
    profile = findings.get("attention", {}).get("evidence", "")
    print(f"{result['family']:<24} {result['seconds']:4.1f} s  {profile} Warned: {warned or '-'}")
    for check, found in findings.items():
        if found["status"] in ("fail", "crash"):
            print(f"    {found['status'].upper()} {check}: {found['evidence']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAMILY")
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    path = arguments.results
    lines = path.read_text().splitlines() if path and path.exists() else []
    results = {result["family"]: result for result in map(json.loads, lines)}
    for head, families in FAMILIES.items():
        for family in families:
            if family in arguments.names or not (arguments.names or family in results):
                results[family] = measure(family, head)
                show(results[family])
                if path:
                    path.write_text("".join(json.dumps(x) + "\n" for x in results.values()))
    counts = Counter(
        status for x in results.values() for status in {f["status"] for f in x["findings"].values()}
    )
    print(f"\n{len(results)} families: {counts['fail']} failed, {counts['crash']} crashed")
    raise SystemExit(counts["fail"] + counts["crash"] > 0)
