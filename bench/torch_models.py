"""The example models in PyTorch, on the same weights, for the peers in models.py."""

import torch
from torch.nn import functional


class Weighted(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        for name, array in weights.items():
            self.register_parameter(name.replace(".", "_"), torch.nn.Parameter(torch.tensor(array), False))

    def of(self, layer, *names):
        return [getattr(self, f"{layer}_{name}") for name in names or ("weight", "bias")]


class ResNet18(Weighted):
    def conv_norm(self, x, conv, norm, stride=1):
        (w,) = self.of(conv, "weight")
        y = functional.conv2d(x, w, stride=stride, padding=int(w.shape[-1]) // 2)
        return functional.batch_norm(y, *self.of(norm, "running_mean", "running_var", "weight", "bias"))

    def block(self, x, name, stride):
        h = self.conv_norm(x, f"{name}_conv1", f"{name}_bn1", stride).relu()
        if stride > 1:
            x = self.conv_norm(x, f"{name}_downsample_0", f"{name}_downsample_1", stride)
        return (self.conv_norm(h, f"{name}_conv2", f"{name}_bn2") + x).relu()

    def forward(self, x):
        x = functional.max_pool2d(self.conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for layer in (1, 2, 3, 4):
            x = self.block(self.block(x, f"layer{layer}_0", min(layer, 2)), f"layer{layer}_1", 1)
        return functional.linear(x.mean((2, 3)), *self.of("fc"))


class DistilGpt2(Weighted):
    def linear(self, x, name):
        weight, bias = self.of(name)
        return torch.addmm(bias, x, weight)

    def norm(self, x, name):
        return functional.layer_norm(x, (768,), *self.of(name))

    def forward(self, tokens):
        x = self.wte_weight[tokens] + self.wpe_weight[: tokens.shape[0]]
        for name in (f"h_{layer}" for layer in range(6)):
            qkv = self.linear(self.norm(x, f"{name}_ln_1"), f"{name}_attn_c_attn")
            q, k, v = (a.reshape(1, -1, 12, 64).transpose(1, 2) for a in qkv.split(768, -1))
            heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.linear(heads.transpose(1, 2).reshape(-1, 768), f"{name}_attn_c_proj")
            hidden = self.linear(self.norm(x, f"{name}_ln_2"), f"{name}_mlp_c_fc")
            x = x + self.linear(functional.gelu(hidden, approximate="tanh"), f"{name}_mlp_c_proj")
        return functional.linear(self.norm(x[-1:], "ln_f"), self.wte_weight)


MODELS = {"resnet18": ResNet18, "gpt2": DistilGpt2}
