from linkwork.operations import submit_report
from linkwork.pipeline.goal import Goal, Need, Request
from linkwork.pipeline.runner import RunStatus


class Log:
    def __init__(self):
        self.warnings = []
        self.warning, self.info = self.warnings.append, lambda _line: None


def test_each_cause_of_a_wait_is_said_at_once_and_only_once(monkeypatch):
    log = Log()
    monkeypatch.setattr(submit_report, "logger", lambda: log)
    report = submit_report.SubmitReport("w", lambda _: None, keeps_logs=True, is_forced=False)
    refused, full, secret = 'pods "lw-w-1-{}" is forbidden', "Insufficient cpu", "no such secret"
    for cause in (refused.format("a"), refused.format("b"), full, None, full, secret):
        run = RunStatus("uid", "1", "key", "t", "w", "queued", job="lw-w-1", blocked_by=cause)
        need = Need("t", "w", "it is missing", "running", run)
        report.goal_changed(Goal("t", "w", Request(0), [need]), [need])
    assert log.warnings == [
        f'"w" on "t" is waiting (Job lw-w-1): {cause}. To give up, run `lw cancel t`.'
        for cause in (refused.format("a"), full, secret)
    ]
