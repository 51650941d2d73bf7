"""What every other layer runs on: collectives, isolation, linear algebra, argument checks and warnings."""
