"""The service's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from cqa_runtime.service.current import Current

# Any other path is counted as one, since a path is text that a client chose.
_PATHS = {"/", "/route", "/route/batch", "/health", "/metrics"}
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    def __init__(self, current: Current) -> None:
        self.registry = registry = CollectorRegistry()
        self.questions = Counter("cqa_questions", "Questions routed.", registry=registry)
        self._requests = Counter("cqa_requests", "Requests.", ["path", "status"], registry=registry)
        self._seconds = Histogram(
            "cqa_request_seconds", "Time per request.", ["path"], buckets=_SECONDS, registry=registry
        )
        gauges = {
            "cqa_model_age_days": ("Days since the model's date.", lambda: current.age_in_days() or 0),
            "cqa_model_people": ("People in the model.", lambda: len(current.dispatcher.router.users)),
            "cqa_model_reloads": ("Reloads since the start.", lambda: current.reloads),
            "cqa_model_reload_failed": ("1 if the newest files did not load.", lambda: current.problem is not None),
        }
        for name, (meaning, read) in gauges.items():
            Gauge(name, meaning, registry=registry).set_function(read)

    def observe(self, path: str, status: int, seconds: float) -> None:
        path = path if path in _PATHS else "other"
        self._requests.labels(path, status).inc()
        self._seconds.labels(path).observe(seconds)
