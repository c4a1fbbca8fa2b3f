"""The penalised fit of curves, labels and pairs under a link, for classes and amounts alike."""
