"""What a Dask worker must be able to read."""

from etdrift.pipeline.job import Job
from etdrift.pipeline.remote import RemoteJob, run_remote_job
from etdrift.suite.loading import load_suite
from tests.support import write_suite


def test_a_file_of_the_backend_or_the_runner_that_a_worker_lacks_is_the_machines_fault(tmp_path):
    files = [tmp_path / "vela.ini", tmp_path / "runner.elf"]
    for file in files:
        file.touch()
    target = {"name": "ethos-u55-128", "vela_config": "vela.ini", "fvp": "runner.elf"}
    (case,) = load_suite(write_suite(tmp_path, models=["zoo:ffn"], targets=[target])).cases()
    remote = RemoteJob(Job(case), "run")
    assert remote.files == files

    files[1].unlink()
    (finding,) = run_remote_job(remote).findings
    assert finding.machine_fault and f"cannot read {files[1]}" in finding.message
