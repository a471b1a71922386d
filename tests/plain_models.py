"""Each architecture written plainly with `nn.Conv1d`, sharing no code with the engine: the tests' oracles."""

import torch
from torch import nn
from torch.nn import functional

from bytewall.networks.avastnet import AvastNet
from bytewall.networks.certified import CertifiedNet
from bytewall.networks.malconv import MalConv


class Plain(nn.Module):
    def forward(self, content):
        return self.classify(self.embed(content))

    def embed(self, content):
        return self.embedding(torch.tensor(list(bytes(content)))[None])

    def padded(self, embedded, length):
        padding = self.embedding.weight[256].expand(len(embedded), max(0, length - embedded.shape[1]), -1)
        return torch.cat([embedded, padding], 1)[:, :length].transpose(1, 2)


def convolution(filters, bias, stride):
    layer = nn.Conv1d(8, len(filters), filters.shape[1], stride)
    layer.load_state_dict({"weight": filters.transpose(1, 2), "bias": bias})
    return layer


def copy_of(layer):
    twin = nn.Linear(layer.in_features, layer.out_features)
    twin.load_state_dict(layer.state_dict())
    return twin


class PlainMalConv(Plain):
    def __init__(self, net):
        super().__init__()
        self.options = net.settings()
        self.embedding = nn.Embedding.from_pretrained(net.embedding.detach().clone(), freeze=False)
        self.value, self.gate = (convolution(net.filters[g], net.bias[g], net.width) for g in (0, 1))
        self.dense, self.output = copy_of(net.dense), copy_of(net.output)

    def classify(self, embedded):
        width = self.options["width"]
        windows = -(-embedded.shape[1] // width) + 3 * self.options["pools_padding"]
        inputs = self.padded(embedded, self.options["max_bytes"] or windows * width)
        value = self.value(inputs).relu() if self.options["rectified"] else self.value(inputs)
        pooled = (value * self.gate(inputs).sigmoid()).max(2).values
        return self.output(self.dense(pooled).relu())[:, 0]

    def weight_gradients(self):
        return {
            "embedding": self.embedding.weight.grad,
            "filters": torch.stack([layer.weight.grad.transpose(1, 2) for layer in (self.value, self.gate)]),
            "bias": torch.stack([self.value.bias.grad, self.gate.bias.grad]),
            "dense.weight": self.dense.weight.grad,
        }


class PlainCertified(Plain):
    def __init__(self, net):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(net.embedding.detach().clone(), freeze=False)
        self.grams = convolution(net.filters[0], net.bias[0], 1)
        self.weights, self.offset = (nn.Parameter(p.detach().clone()) for p in (net.weights, net.offset))

    def classify(self, embedded):
        inputs = self.padded(embedded, -(-embedded.shape[1] // 64) * 64 + 7)
        return self.grams(inputs).max(2).values.sigmoid() @ functional.softplus(self.weights) + self.offset

    def weight_gradients(self):
        return {
            "embedding": self.embedding.weight.grad,
            "filters": self.grams.weight.grad.transpose(1, 2)[None],
            "weights": self.weights.grad,
        }


class PlainAvastNet(Plain):
    def __init__(self, net):
        super().__init__()
        rows = [[(1 if bit == "1" else -1) / 16 for bit in f"{value:08b}"] for value in range(256)]
        self.embedding = nn.Embedding.from_pretrained(torch.tensor([*rows, [0.0] * 8]), freeze=False)
        shapes = (8, 48, 32, 4), (48, 96, 32, 4), (96, 128, 16, 8), (128, 192, 16, 8)
        self.convolutions = nn.ModuleList(nn.Conv1d(*shape) for shape in shapes)
        self.convolutions.load_state_dict(net.convolutions.state_dict())
        self.dense, self.output = nn.ModuleList(map(copy_of, net.dense)), copy_of(net.output)

    def classify(self, embedded):
        length = 8844
        while length < embedded.shape[1]:
            length += 4096
        hidden = self.padded(embedded, length)
        for index, layer in enumerate(self.convolutions):
            hidden = layer(hidden).relu()
            if index == 1:
                hidden = functional.max_pool1d(hidden, 4)
        hidden = hidden.mean(2)
        for layer in self.dense:
            hidden = functional.selu(layer(hidden))
        return self.output(hidden)[:, 0]

    def weight_gradients(self):
        return {name: weight.grad for name, weight in self.named_parameters() if name != "embedding.weight"}


def plain_twin(net):
    return {MalConv: PlainMalConv, CertifiedNet: PlainCertified, AvastNet: PlainAvastNet}[type(net)](net)


NETS = {
    "malconv": MalConv,
    "malconv-cut-off": lambda: MalConv(32, 50, 16, max_bytes=1024),
    "malconv-unrectified": lambda: MalConv(32, 64, 16, rectified=False, pools_padding=False),
    "avastnet": AvastNet,
    "certified": CertifiedNet,
}


# For the slow ways to run a kernel or a step.
SMALL_NETS = {
    "malconv-small": lambda: MalConv(4, 70, 16),
    "malconv-padded-cut": lambda: MalConv(4, 70, 16, max_bytes=1000, pads_cut_tile=True),
    "certified-small": lambda: CertifiedNet(3),
}


def random_net(name, seed=0):
    """Random weights, with a padding row that is not zero, so that mishandled padding shows."""
    torch.manual_seed(seed)
    net = (NETS | SMALL_NETS)[name]()
    if hasattr(net, "embedding"):
        net.embedding.data[256].normal_()
    return net.eval()
