"""A benchmark's home shares the user's models, also on a machine that has none yet."""

from benchmarks.common import scratch_home


def test_a_first_model_is_kept_in_the_users_home(tmp_path, monkeypatch):
    monkeypatch.setenv("BYHEART_HOME", str(tmp_path / "new"))
    with scratch_home() as home, scratch_home(home) as again:
        (again / "models" / "converted.gguf").write_bytes(b"weights")
    assert (tmp_path / "new" / "models" / "converted.gguf").read_bytes() == b"weights"
