"""`python -m torchmetrics_frontier`."""

import sys

from torchmetrics_frontier.cli import main

if __name__ == "__main__":
    sys.exit(main())
