"""The torch back end. Nothing else in the runtime imports torch."""
