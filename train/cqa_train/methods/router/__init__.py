"""The default router: people are vectors of their faded history, and a second stage re-ranks the best."""

from cqa_train.methods.router.method import deploy, fit_method, reference
from cqa_train.methods.router.settings import Settings

__all__ = ["Settings", "deploy", "fit_method", "reference"]
