"""One box through a lab server: Redis, PostgreSQL and a token."""

from benchmarks import inputs
from benchmarks.serving import INFER, curl_race, usual_server
from benchmarks.timing import faster
from tests.server.lab import lab_backends


def main(scratch, _data):
    box = inputs.boxes(scratch).wide
    with lab_backends() as lab, usual_server(scratch) as usual:
        for service in ("api", "worker"):
            lab.start(service)
        server = lab.server(lab.token("bench"))
        server.wait_until_healthy()
        token = "-H", f"Authorization: Bearer {server.token}"
        urls = server.url + INFER, f"{usual}/infer"
        faster("one box by curl, 13 MB, to a lab server", *curl_race(urls, box, *token), 2)
