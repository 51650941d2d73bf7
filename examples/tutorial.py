"""The code of docs/tutorial.md: it trains a flow on Fashion-MNIST, chooses its checkpoint and compares its settings.

It needs Lightning 2.6 for the averaged weights, and TensorBoard.
"""

import pytorch_lightning as pl
import torch
from fashion_mnist import images, labels
from flow import Components, Flow
from torch.optim.swa_utils import get_ema_avg_fn
from torch.utils.data import DataLoader, TensorDataset

from torchmetrics_frontier import PRD, FrontierIntegral, compare, plotting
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
table = compare(test_images, models, feature=components, metrics=[FrontierIntegral(), PRD()], train=train_images)
print(table)
print(table.difference("guidance 1.0", "guidance 1.2"))
table.plot()[0].savefig(f"{OUTPUT}/guidance.png")

report = table.reports["guidance 3.0"]["fi"]
plotting.plot_cells(report, test_images, models["guidance 3.0"])[0].savefig(f"{OUTPUT}/cells.png")

metric = FrontierIntegral(components)
metric.update(test_images, real=True, condition=test_classes)
metric.update(models["guidance 0.0"], real=False, condition=test_classes)
print(f"{metric.compute():.3f}")
