"""vLLM's Prometheus metrics, under its names and labels."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from npucli.llm.serving.engine import Engine

_GAUGES = {
    "num_requests_running": "Requests in the batch.",
    "num_requests_waiting": "Requests in the queue.",
    "kv_cache_usage_perc": "The share of the cache in use, from 0 to 1.",
}
_COUNTERS = {
    "prompt_tokens": "Tokens of the prompts that were read.",
    "generation_tokens": "Tokens generated.",
    "num_preemptions": "Requests that were put back in the queue for want of cache.",
    "prefix_cache_queries": "Prompt tokens looked for in the prefix cache.",
    "prefix_cache_hits": "Prompt tokens found there.",
}
# vLLM's own bounds in seconds, since dashboards and alerts name them.
_FIRST_TOKEN = ".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 40 80 160 640 2560"
_TOKEN = ".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80"
_REQUEST = ".3 .5 .8 1 1.5 2 2.5 5 10 15 20 30 40 50 60 120 240 480 960 1920 7680"
_HISTOGRAMS = {
    "time_to_first_token_seconds": ("From a request's arrival to its first token.", _FIRST_TOKEN),
    "inter_token_latency_seconds": ("Between two tokens of a request.", _TOKEN),
    "e2e_request_latency_seconds": ("From a request's arrival to its last token.", _REQUEST),
    "request_queue_time_seconds": ("From a request's arrival to its first step.", _REQUEST),
}
_LABELS = ("engine", "model_name")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.gauges = {
            name: Gauge(f"vllm:{name}", text, _LABELS, registry=registry)
            for name, text in _GAUGES.items()
        }
        self.counters = {
            name: Counter(f"vllm:{name}", text, _LABELS, registry=registry)
            for name, text in _COUNTERS.items()
        }
        self.histograms = {
            name: Histogram(f"vllm:{name}", text, _LABELS, registry=registry, buckets=ends.split())
            for name, (text, ends) in _HISTOGRAMS.items()
        }
        labels = (*_LABELS, "finished_reason")
        self.ended = Counter("vllm:request_success", "Requests ended.", labels, registry=registry)


class Meter:
    """The metrics of one replica."""

    def __init__(self, metrics: Metrics, number: int, model_name: str, engine: Engine) -> None:
        self._labels, self._ended = (str(number), model_name), metrics.ended
        self.count = {name: each.labels(*self._labels) for name, each in metrics.counters.items()}
        self.time = {name: each.labels(*self._labels) for name, each in metrics.histograms.items()}
        readings = {
            "num_requests_running": lambda: len(engine.running),
            "num_requests_waiting": lambda: len(engine.waiting),
            "kv_cache_usage_perc": lambda: engine.cache.used_bytes / engine.cache.capacity_bytes,
        }
        for name, read in readings.items():
            metrics.gauges[name].labels(*self._labels).set_function(read)

    def ended(self, reason: str) -> None:
        self._ended.labels(*self._labels, reason).inc()
