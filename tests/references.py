"""Inputs and plain-loop references that several test files share."""

import torch

from slp_yolo.targets import Targets


def random_targets(seed, images=2, count=5, size=(96, 128), views=1, nc=3):
    """Boxes of 3 px up to the whole picture, in float64."""
    generator = torch.Generator().manual_seed(seed)
    extent = torch.tensor(size[::-1])
    sides = 3 + torch.rand(views, count, 2, generator=generator) ** 2 * (extent - 3)
    corner = torch.rand(views, count, 2, generator=generator) * (extent - sides)
    image = torch.randint(images, (count,), generator=generator) + images * torch.arange(views)[:, None]
    classes = torch.randint(nc, (count,), generator=generator).expand(views, -1)
    targets = Targets.padded(image, torch.cat((corner, corner + sides), 2), classes)
    return targets._replace(boxes=targets.boxes.double())


def disturb(model, seed=0):
    """Give BatchNorms and biases the uneven values of a trained model, so that a wrong fold shows."""
    generator = torch.Generator().manual_seed(seed)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(0.5, 1.5, generator=generator)
            module.bias.data.normal_(0, 0.3, generator=generator)
            module.momentum, module.usual_momentum = 1.0, module.momentum
    with torch.no_grad():
        channels = next(p for p in model.parameters() if p.ndim == 4)
        model.train()(torch.rand(4, 3, 128, 128, generator=generator).to(channels))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = vars(module).pop("usual_momentum")
            module.running_var += 0.05 * module.running_var.mean()
    return model.eval()
