"""Reads a gateway's `/metrics`."""

from prometheus_client.parser import text_string_to_metric_families


class Metrics:
    def __init__(self, gateway):
        response = gateway.http.get("/metrics")
        assert response.status_code == 200, response.text
        self.text = response.text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series of `cordis_NAME` that have these labels."""
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == f"cordis_{name}" and labels.items() <= sample.labels.items()
        )
