"""Our results beside other libraries', with the same random weights, in float32.

`python -m tests.encodings.peers` prints the largest difference of each pair.
"""

from functools import partial

import torch
import transformers
from torch.nn.functional import normalize
from transformers.models.siglip2.modeling_siglip2 import Siglip2VisionEmbeddings
from transformers.models.swin.modeling_swin import SwinRelativePositionBias
from transformers.models.swinv2.modeling_swinv2 import Swinv2SelfAttention
from transformers.models.vit.modeling_vit import ViTEmbeddings
from transformers.models.vits.modeling_vits import VitsAttention
from transformers.models.wav2vec2.modeling_wav2vec2 import Wav2Vec2PositionalConvEmbedding
from transformers.models.wav2vec2_bert import modeling_wav2vec2_bert as conformer
from x_transformers import x_transformers

import posenc
from tests.catalogue import DIM, HEADS, by_head, tokens

LENGTH, WIDTH = 24, DIM // HEADS
LATER = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)


def shaken(module):
    """Tables that start at zero would test nothing."""
    for weight in module.parameters():
        weight.add_(torch.randn_like(weight) / 10)
    return module.eval()


def loaded(encoding, **weights):
    encoding.load_state_dict(weights)
    return encoding


def through(encoding, x, q, k, v, out, **options):
    z = posenc.attention(*(by_head(project(x)) for project in (q, k, v)), encoding, **options)
    return out(z.transpose(1, 2).flatten(2))


def conformer_attention(kind):
    config = transformers.Wav2Vec2BertConfig(
        hidden_size=DIM, num_attention_heads=HEADS, position_embeddings_type=kind,
        left_max_position_embeddings=7, right_max_position_embeddings=3,
    )  # fmt: skip
    config._attn_implementation = "eager"
    peer = shaken(conformer.Wav2Vec2BertSelfAttention(config))
    return peer, (peer.linear_q, peer.linear_k, peer.linear_v, peer.linear_out)


def shaw_keys():
    (peer, layers), x = conformer_attention("relative_key"), tokens(2, LENGTH)
    ours = posenc.Shaw(WIDTH, 7, max_ahead=3, values=False)
    return through(loaded(ours, key_weight=peer.distance_embedding.weight), x, *layers), peer(x)[0]


def shaw_keys_and_values():
    """VITS has zeros past its window where the paper has the end rows, so this one spans all."""
    config = transformers.VitsConfig(hidden_size=DIM, num_attention_heads=HEADS, window_size=LENGTH)
    peer, x = shaken(VitsAttention(config)), tokens(2, LENGTH)
    tables = {"key_weight": peer.emb_rel_k[0], "value_weight": peer.emb_rel_v[0]}
    layers = peer.q_proj, peer.k_proj, peer.v_proj, peer.out_proj
    return through(loaded(posenc.Shaw(WIDTH, LENGTH), **tables), x, *layers), peer(x)[0]


def xl():
    (peer, layers), x = conformer_attention("relative"), tokens(2, LENGTH)
    biases = {"content_bias": peer.pos_bias_u, "position_bias": peer.pos_bias_v}
    ours = loaded(posenc.TransformerXL(DIM, HEADS), weight=peer.linear_pos.weight, **biases)
    codes = conformer.Wav2Vec2BertRelPositionalEmbedding(peer.config)(x)
    return through(ours, x, *layers), peer(x, relative_position_embeddings=codes)[0]


def conv(kernel):
    config = transformers.Wav2Vec2Config(hidden_size=DIM, num_conv_pos_embeddings=kernel)
    peer, x = shaken(Wav2Vec2PositionalConvEmbedding(config)), tokens(2, 150)
    own = peer.conv.parametrizations.weight
    weights = {"gain": own.original0, "direction": own.original1, "bias": peer.conv.bias}
    return loaded(posenc.Conv(DIM, kernel=kernel, causal=False), **weights)(x), x + peer(x)


def causal_weights(scores):
    return scores.masked_fill(LATER, -torch.inf).softmax(dim=-1)


def forget():
    peer = shaken(x_transformers.DataDependentAlibi(DIM, HEADS, bias_init=1))
    x, (q, k, v) = tokens(2, LENGTH), torch.randn(3, 2, HEADS, LENGTH, WIDTH)
    ours = loaded(posenc.ForgetGate(DIM, HEADS), **peer.to_forget_gates[0].state_dict())
    theirs = causal_weights(q @ k.mT / WIDTH**0.5 + peer(x)) @ v
    return posenc.attention(q, k, v, ours, causal=True, x=x), theirs


def cope():
    peer = shaken(x_transformers.CoPE(WIDTH, HEADS, 8))
    q, k, v = torch.randn(3, 2, HEADS, LENGTH, WIDTH)
    scores = (q @ k.mT / WIDTH**0.5).masked_fill(LATER, -torch.inf)
    ours = posenc.attention(
        q, k, v, loaded(posenc.CoPE(WIDTH, 8), weight=peer.pos_emb), causal=True
    )
    return ours, causal_weights(scores + peer(q, scores)) @ v


def pope():
    polar, x = x_transformers.PolarEmbedding(WIDTH, HEADS), tokens(2, LENGTH)
    polar.learned_bias.uniform_(-7, 1)  # past both ends of its range
    peer = x_transformers.Attention(DIM, WIDTH, heads=HEADS).eval()
    ours = loaded(posenc.PoPE(WIDTH, HEADS), phase=polar.learned_bias[:, 0])
    theirs = peer(x, polar_pos_emb=polar(torch.arange(LENGTH)))
    return through(ours, x, peer.to_q, peer.to_k, peer.to_v, peer.to_out), theirs


def swin():
    peer = shaken(SwinRelativePositionBias(HEADS, (4, 6)))
    ours = loaded(posenc.SwinBias(HEADS, (4, 6)), weight=peer.relative_position_bias_table)
    return ours.attention_bias(posenc.grid(4, 6)), peer()


def swin_v2(trained):
    config, x = transformers.Swinv2Config(), tokens(2, LENGTH)
    peer = shaken(Swinv2SelfAttention(config, DIM, HEADS, (4, 6), trained or (0, 0)))
    inner, _, outer = peer.continuous_position_bias_mlp
    ours = posenc.SwinBias(HEADS, (4, 6), continuous=True, trained_length=trained)
    loaded(ours, inner_weight=inner.weight, inner_bias=inner.bias, outer_weight=outer.weight)
    q, k = (normalize(by_head(project(x)), dim=-1) for project in (peer.query, peer.key))
    q, v = q * peer.logit_scale.exp(), by_head(peer.value(x))
    z = posenc.attention(q, k, v, ours, posenc.grid(4, 6), scale=1)
    return z.transpose(1, 2).flatten(2), peer(x)[0]


def resized_as_vit():
    config = transformers.ViTConfig(hidden_size=DIM, image_size=8, patch_size=2)
    peer, x = shaken(ViTEmbeddings(config)), tokens(2, 1 + 3 * 7)
    ours = loaded(posenc.Learned(DIM, (4, 4), prefix=1), weight=peer.position_embeddings[0])
    return ours.resized((3, 7), antialias=False)(x), x + peer.interpolate_pos_encoding(x, 6, 14)


def resized_as_siglip2():
    ours, shape = posenc.Learned(DIM, (4, 4)), torch.tensor([[3, 7]])
    theirs = Siglip2VisionEmbeddings.resize_positional_embeddings(
        ours.weight.view(4, 4, -1), shape, 21
    )
    return ours.resized((3, 7), mode="bilinear").table(posenc.grid(3, 7)), theirs


def _our_attention(module, q, k, v, mask, *, scaling, sliding_window=None, **more):
    assert mask is None  # so the window is ours
    options = {"window": sliding_window, "softcap": more.get("softcap"), "sinks": more.get("s_aux")}
    z = posenc.attention(q, k, v, posenc.Encoding(), causal=True, scale=scaling, **options)
    return z.transpose(1, 2), None


def language_model(family, **settings):
    """The logits of a whole model, with our attention in place of its own and with that."""
    config = transformers.AutoConfig.for_model(
        family, vocab_size=50, hidden_size=DIM, intermediate_size=16, num_hidden_layers=2,
        num_attention_heads=HEADS, num_key_value_heads=2, head_dim=WIDTH, sliding_window=5,
        initializer_range=0.2, **settings,
    )  # fmt: skip
    transformers.AttentionInterface.register("posenc", _our_attention)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager"
    ).eval()
    ids = torch.randint(50, (2, LENGTH))
    theirs = model(ids).logits
    model.config._attn_implementation = "posenc"
    return model(ids).logits, theirs


PAIRS = {
    "shaw, keys": shaw_keys,
    "shaw, keys and values": shaw_keys_and_values,
    "xl": xl,
    "conv, 128 taps": partial(conv, 128),
    "conv, 5 taps": partial(conv, 5),
    "forget": forget,
    "cope": cope,
    "pope": pope,
    "swin": swin,
    "swin, continuous": partial(swin_v2, None),
    "swin, on a larger grid": partial(swin_v2, (3, 4)),
    "learned, resized as ViT": resized_as_vit,
    "learned, resized as SigLIP 2": resized_as_siglip2,
    "window": partial(language_model, "mistral"),
    "soft cap": partial(
        language_model, "gemma2", attn_logit_softcapping=1.0, query_pre_attn_scalar=WIDTH
    ),
    "sinks": partial(language_model, "gpt_oss", num_local_experts=2, num_experts_per_tok=2),
}


@torch.no_grad()
def difference(name):
    torch.manual_seed(0)
    ours, theirs = PAIRS[name]()
    assert ours.shape == theirs.shape
    return float((ours - theirs).abs().max())


if __name__ == "__main__":
    for name in PAIRS:
        print(f"{name}: {difference(name):.0e}")  # noqa: T201
