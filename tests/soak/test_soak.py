"""`make soak`: the concurrency tests, at length."""

from tests.support.storm import storm, write_at_once


def test_a_thousand_attempts_under_faults_and_kills(servers, s3_proxy, mongo_proxy):
    tally = storm(servers, s3_proxy, mongo_proxy, attempts=1000, grace="30s", kill_rate=0.3)
    print(dict(tally))
    assert all(tally[what] for what in ("committed", "killed", "S3 faults", "MongoDB faults"))


def test_two_hundred_writers_on_one_document(servers):
    write_at_once(servers, 200)
