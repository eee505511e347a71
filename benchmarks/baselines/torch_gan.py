"""A tuned PyTorch GAN on the `fast` family's networks.

Alternating non-saturating updates that share one generator pass, channels-last memory and fused
Adam; optionally spectral norm, an EMA of the generator, autocast and `torch.compile`, with or
without CUDA graphs.
"""

import copy
import functools
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
INFERENCE_BATCH_SIZE = 256 if DEVICE == "cpu" else 1024


class ChannelsLastReshape(nn.Module):
    """Reshapes a vector to a channels-last image, without a copy."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Any) -> Any:
        return x.view(-1, *self.shape).permute(0, 3, 1, 2)


class ChannelsLastFlatten(nn.Module):
    def forward(self, x: Any) -> Any:
        return x.permute(0, 2, 3, 1).flatten(1)


class SpectralNorm(nn.Module):
    """Scales a weight to the spectral norm `gain`, with one power iteration per call."""

    def __init__(self, row_count: int, gain: float) -> None:
        super().__init__()
        self.gain = gain
        self.register_buffer("direction", torch.randn(row_count))

    def forward(self, weight: Any) -> Any:
        matrix = weight.flatten(1)
        with torch.autocast(DEVICE, enabled=False):
            product = matrix @ nn.functional.normalize(self.direction @ matrix.detach(), dim=0)
            self.direction.copy_(nn.functional.normalize(product.detach(), dim=0))
            return weight * (self.gain / product.norm())


def build_networks(job: dict[str, Any]) -> tuple[nn.Module, nn.Module]:
    (height, width, image_channels), channels = job["shape"], job["channels"]
    feature_map_shape = (height >> len(channels), width >> len(channels), channels[-1])
    sizes = [
        job["latent_dim"],
        *([job["hidden"]] if job["hidden"] else []),
        int(np.prod(feature_map_shape)),
    ]
    channel_pairs = list(zip([image_channels, *channels], channels, strict=False))
    generator: list[nn.Module] = []
    for in_size, out_size in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        generator += [
            nn.Linear(in_size, out_size, bias=False),
            nn.BatchNorm1d(out_size),
            nn.ReLU(True),
        ]
    generator.append(ChannelsLastReshape(*feature_map_shape))
    for out_size, in_size in channel_pairs[:0:-1]:
        generator += [
            nn.ConvTranspose2d(in_size, out_size, 4, 2, 1, bias=False),
            nn.BatchNorm2d(out_size),
            nn.ReLU(True),
        ]
    generator += [nn.ConvTranspose2d(channels[0], image_channels, 4, 2, 1), nn.Tanh()]
    discriminator: list[nn.Module] = []
    for in_size, out_size in channel_pairs:
        discriminator += [nn.Conv2d(in_size, out_size, 4, 2, 1), nn.LeakyReLU(0.2, True)]
    discriminator.append(ChannelsLastFlatten())
    if job["hidden"]:
        discriminator += [nn.Linear(sizes[-1], sizes[1]), nn.LeakyReLU(0.2, True)]
    discriminator.append(nn.Linear(sizes[1], 1))

    for layer in generator + discriminator:
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.constant_(layer.bias, job["output_bias"] if layer is generator[-2] else 0)
            if job["spectral_gain"] and layer in discriminator:
                parametrization = SpectralNorm(len(layer.weight), job["spectral_gain"])
                nn.utils.parametrize.register_parametrization(layer, "weight", parametrization)
    return nn.Sequential(*generator), nn.Sequential(*discriminator)


def build_encoder(job: dict[str, Any]) -> nn.Module:
    """Returns an ALI's encoder: the discriminator's layers, with batch norm and a wider output."""
    *hidden_layers, head = build_networks(job | {"spectral_gain": 0})[1]
    layers: list[nn.Module] = []
    for layer in hidden_layers:
        layers.append(layer)
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.bias = None
            norm_class = nn.BatchNorm2d if isinstance(layer, nn.Conv2d) else nn.BatchNorm1d
            layers.append(norm_class(len(layer.weight)))
    return nn.Sequential(*layers, nn.Linear(head.in_features, 2 * job["latent_dim"]))


class Trainer:
    def __init__(self, job: dict[str, Any], images: np.ndarray) -> None:
        torch.manual_seed(job.get("seed", 0))
        torch.backends.cudnn.benchmark = True
        self.job, self.step_count = job, 0
        networks = [
            net.to(DEVICE, memory_format=torch.channels_last) for net in build_networks(job)
        ]
        self.generator, self.discriminator = networks
        learning_rate = job.get("learning_rate", 2e-4)
        self.optimizers = [
            torch.optim.Adam(network.parameters(), learning_rate, (0.0, job["beta_2"]), fused=True)
            for network in networks
        ]
        self.ema_generator = copy.deepcopy(self.generator).eval()
        self.generator_weights, self.ema_weights = (
            [value for value in network.state_dict().values() if value.is_floating_point()]
            for network in (self.generator, self.ema_generator)
        )
        self.images = (torch.as_tensor(images, device=DEVICE) / 127.5 - 1).permute(0, 3, 1, 2)
        mode = "reduce-overhead" if job.get("cuda_graphs") else None
        self.call_generator, self.call_discriminator = (
            torch.compile(network, mode=mode, dynamic=False) if job.get("compiled") else network
            for network in networks
        )

    def _create_autocast_scope(self) -> Any:
        return torch.autocast(DEVICE, torch.bfloat16, self.job.get("autocast", False))

    def _train_step(self) -> Any:
        if self.job.get("cuda_graphs"):
            # A replay overwrites the graph's outputs, which include the previous gradients.
            torch.compiler.cudagraph_mark_step_begin()
            self.generator.zero_grad()
            self.discriminator.zero_grad()
        count = self.job["batch_size"]
        real = self.images[torch.randint(len(self.images), (count,), device=DEVICE)]
        with self._create_autocast_scope():
            generated = self.call_generator(
                torch.randn(count, self.job["latent_dim"], device=DEVICE)
            )
            logits = self.call_discriminator(
                torch.cat([real.to(generated.dtype), generated.detach()])
            ).float()
        self._minimize_loss(1, softplus(-logits[:count]).mean() + softplus(logits[count:]).mean())
        self.discriminator.requires_grad_(False)
        with self._create_autocast_scope():
            loss = softplus(-self.call_discriminator(generated).float()).mean()
        self._minimize_loss(0, loss)
        self.discriminator.requires_grad_(True)
        if momentum := self.job.get("ema_momentum"):
            momentum = min(momentum, self.step_count / (self.step_count + 9))
            torch._foreach_lerp_(self.ema_weights, self.generator_weights, 1 - momentum)
        self.step_count += 1
        return loss.detach()

    def _minimize_loss(self, optimizer_index: int, loss: Any) -> None:
        self.optimizers[optimizer_index].zero_grad()
        loss.backward()
        self.optimizers[optimizer_index].step()

    def train_steps(self, step_count: int) -> None:
        float([self._train_step() for _ in range(step_count)][-1])

    @torch.no_grad()
    def generate_images(self, count: int) -> np.ndarray:
        with self._create_autocast_scope():
            latents = torch.randn(count, self.job["latent_dim"], device=DEVICE)
            images = torch.cat(
                [self.ema_generator(z) for z in latents.split(INFERENCE_BATCH_SIZE)]
            ).float()
        return (images * 127.5 + 128).clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()

    @functools.cached_property
    def encoder(self) -> nn.Module:
        return build_encoder(self.job).to(DEVICE, memory_format=torch.channels_last).eval()

    @torch.no_grad()
    def encode_images(self, images: np.ndarray) -> np.ndarray:
        batches = torch.as_tensor(images, device=DEVICE).split(INFERENCE_BATCH_SIZE)
        with self._create_autocast_scope():
            outputs = [self.encoder((x / 127.5 - 1).permute(0, 3, 1, 2)) for x in batches]
        return torch.cat(outputs)[:, : self.job["latent_dim"]].float().cpu().numpy()
