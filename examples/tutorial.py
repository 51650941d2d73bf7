"""The code of docs/tutorial.md: it trains a flow on Fashion-MNIST, chooses its checkpoint and compares its settings.

It needs TensorBoard.
"""

from pathlib import Path

import pytorch_lightning as pl
import torch
from fashion_mnist import images, labels
from flow import Components, Flow
from PIL import Image
from torch.optim.swa_utils import get_ema_avg_fn
from torch.utils.data import DataLoader, TensorDataset

from torchmetrics_frontier import FrontierIntegral, compare, plotting
from torchmetrics_frontier.callbacks import FrontierCallback

TRAIN_SIZE, SIZE, EPOCHS, OUTPUT = 60_000, 5000, 40, "outputs/tutorial"

pl.seed_everything(0)
train_images, train_classes = images("train")[:TRAIN_SIZE], labels("train")[:TRAIN_SIZE]
held_out = TensorDataset(images("t10k"), labels("t10k"))
validation, (test_images, test_classes) = TensorDataset(*held_out[:SIZE]), held_out[-SIZE:]
components = Components(train_images)

frontier = FrontierCallback(Flow.sample, feature=components, condition=lambda batch: batch[1], every_n_epochs=5)
checkpoint = pl.callbacks.ModelCheckpoint(monitor="val/fi")
trainer = pl.Trainer(
    devices=1,
    max_epochs=EPOCHS,
    callbacks=[pl.callbacks.WeightAveraging(avg_fn=get_ema_avg_fn(0.995)), frontier, checkpoint],
    logger=[pl.loggers.CSVLogger(OUTPUT, "csv"), pl.loggers.TensorBoardLogger(OUTPUT, "tensorboard")],
)
train_loader = DataLoader(TensorDataset(train_images, train_classes), 256, shuffle=True)
trainer.fit(Flow(components), train_loader, DataLoader(validation, 1000))

print(frontier.reports["val/fi"])

best = Flow.load_from_checkpoint(checkpoint.best_model_path, "cpu", components=components)


def samples(guidance):
    torch.manual_seed(1)  # the same latents for each scale make their differences sharper
    return best.sample(test_classes, guidance)


models = {f"guidance {scale}": samples(scale) for scale in (0.0, 0.8, 1.0, 1.2, 1.5, 3.0)}
table = compare(test_images, models, feature=components, metrics=["fi", "fd", "prdc"], train=train_images)
print(table)
print(table.difference("guidance 1.0", "guidance 1.2"))
table.plot()[0].savefig(f"{OUTPUT}/guidance.png")

report = table.reports["guidance 3.0"]["fi"]
plotting.plot_cells(report, test_images, models["guidance 3.0"])[0].savefig(f"{OUTPUT}/cells.png")

metric = FrontierIntegral(components)
metric.update(test_images, real=True, condition=test_classes)
metric.update(models["guidance 0.0"], real=False, condition=test_classes)
print(f"{metric.compute():.3f}")

folders = {"real": test_images, **{f"guidance_{scale}": models[f"guidance {scale}"] for scale in (1.0, 1.5, 3.0)}}
for name, batch in folders.items():
    for index, (image, label) in enumerate(zip(batch[:1000], test_classes[:1000], strict=True)):
        folder = Path(OUTPUT, name, str(int(label)))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image[0].clamp(0, 1)).round().byte().numpy()).save(folder / f"{index:04}.png")
