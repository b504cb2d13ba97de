"""Plain stacks of convolutions: how they are built, fitted with torch, and written as ONNX."""

from collections.abc import Callable, Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from eyestream.training.default.poses import Advance, Array
from eyestream.vision.default.network import INPUT, OUTPUT

# Muon orthogonalises each step, which fits nets this small far sooner than Adam does.
MUON_RATE, ADAM_RATE, WEIGHT_DECAY = 0.008, 0.003, 0.02
MOMENTUM, NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = 0.95, (3.4445, -4.775, 2.0315), 4
# Shares of the steps over which the rate rises, and then falls to zero.
WARM_UP, COOL_DOWN = 0.02, 0.7
MAX_GRADIENT = 2.0
ONNX_OPSET, ONNX_IR = 17, 8


class Layer(NamedTuple):
    """A convolution, or a dense layer if it has no `kernel`.

    onnxruntime is fastest when channels are a multiple of 16.
    """

    channels: int
    kernel: int = 0
    stride: int = 1
    padding: int = 0


class Stack(nn.Module):
    """Layers with ReLU between them. Weights are matrices, as Muon needs, with channels last."""

    def __init__(self, layers: Sequence[Layer], shape: tuple[int, int], seed: int) -> None:
        super().__init__()
        self.layers = layers
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        generator = torch.Generator().manual_seed(seed)
        channels, size = 1, np.array(shape)
        for index, layer in enumerate(layers):
            inputs = channels * (layer.kernel**2 or int(size.prod()))
            spread = sqrt(2 / inputs) * (0.1 if index == len(layers) - 1 else 1)
            self.weights.append(torch.randn(layer.channels, inputs, generator=generator) * spread)
            self.biases.append(torch.zeros(layer.channels))
            size = (size + 2 * layer.padding - (layer.kernel or size)) // layer.stride + 1
            channels = layer.channels
        # Half precision doubles the speed where the CPU has it, and is far slower elsewhere.
        self._halved = bool(torch.cpu._is_avx512_bf16_supported())

    def forward(self, patches: Array) -> Tensor:
        values = torch.from_numpy(patches)[..., None].permute(0, 3, 1, 2)
        with torch.autocast("cpu", enabled=self._halved):
            for index in range(len(self.layers) - 1):
                values = self._apply_layer(index, values).relu_()
        return self._apply_layer(-1, values.float())

    def _apply_layer(self, index: int, values: Tensor) -> Tensor:
        layer, bias = self.layers[index], self.biases[index]
        if layer.kernel:
            filters = self._filters(index)
            return functional.conv2d(values, filters, bias, layer.stride, layer.padding)
        if values.ndim == 4:
            values = values.permute(0, 2, 3, 1).flatten(1)
        return functional.linear(values, self.weights[index], bias)

    def _filters(self, index: int) -> Tensor:
        channels, kernel, _, _ = self.layers[index]
        weights: Tensor = self.weights[index]
        return weights.view(channels, kernel, kernel, -1).permute(0, 3, 1, 2)

    def export(self) -> bytes:
        """The same function as an ONNX graph, for any number of patches."""
        nodes, constants, last = [], [], INPUT
        for index, layer in enumerate(self.layers):
            weights, names = self.weights[index], [f"weights{index}", f"biases{index}"]
            made = OUTPUT if index == len(self.layers) - 1 else f"sums{index}"
            if layer.kernel:
                weights = self._filters(index)
                steps = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
                nodes.append(helper.make_node("Conv", [last, *names], [made], **steps))  # type: ignore[arg-type]
            else:
                if (before := self.layers[index - 1]).kernel:  # ONNX has channels first.
                    weights = weights.view(layer.channels, -1, before.channels).mT.flatten(1)
                    nodes.append(helper.make_node("Flatten", [last], [last := "flat"]))
                nodes.append(helper.make_node("Gemm", [last, *names], [made], transB=1))
            if made != OUTPUT:
                nodes.append(helper.make_node("Relu", [made], [last := f"layer{index}"]))
            for name, values in zip(names, (weights, self.biases[index]), strict=True):
                constants.append(numpy_helper.from_array(values.detach().numpy(), name))
        given = helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["n", 1, "rows", "columns"])
        answered = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, None)
        graph = helper.make_graph(nodes, "stack", [given], [answered], constants)
        opsets = [helper.make_opsetid("", ONNX_OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ONNX_IR)
        return bytes(model.SerializeToString())


def fit(stack: Stack, loss: Callable[[], Tensor], steps: int, advance: Advance) -> bytes:
    """Lower `loss`, which draws a new batch at each call, and export the result."""
    first, *inner, last = stack.weights
    adam = torch.optim.Adam([first, last, *stack.biases], ADAM_RATE, fused=True)
    momenta = [torch.zeros_like(weights) for weights in inner]
    for step in range(steps):
        done = (step + 0.5) / steps
        pace = min(done / WARM_UP, 1, (1 - done) / COOL_DOWN)
        stack.zero_grad()
        torch.autograd.backward(loss())
        nn.utils.clip_grad_norm_(stack.parameters(), MAX_GRADIENT, foreach=True)
        adam.param_groups[0]["lr"] = pace * ADAM_RATE
        adam.step()
        for weights, momentum in zip(inner, momenta, strict=True):
            _muon_step(weights, momentum, pace * MUON_RATE)
        advance()
    return stack.export()


def _muon_step(weights: Tensor, momentum: Tensor, rate: float) -> None:
    """Step along the momentum with its singular values drawn towards 1 (Jordan et al., 2024).

    torch's Muon works in half precision, which is several times slower on a CPU without it.
    """
    assert weights.grad is not None
    direction = weights.grad.lerp(momentum.lerp_(weights.grad, 1 - MOMENTUM), MOMENTUM)
    direction /= direction.norm() + 1e-7
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        square = direction @ direction.T
        direction = linear * direction + (cubic * square + quintic * square @ square) @ direction
    weights.data.mul_(1 - rate * WEIGHT_DECAY).sub_(direction, alpha=rate)
