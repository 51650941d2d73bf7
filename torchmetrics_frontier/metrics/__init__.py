"""The torchmetrics classes: state and the host's contract, no mathematics."""
