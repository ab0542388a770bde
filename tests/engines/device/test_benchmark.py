import sys

from benchmarks import gpu


def test_the_gpu_benchmark_runs_at_a_tiny_size(monkeypatch, capsys):
    """It stops if its two sides disagree."""
    monkeypatch.setattr(sys, "argv", ["gpu", "--device", "cpu", "--tokens", "256"])
    gpu.main()
    rows = [line.split(" | ")[0] for line in capsys.readouterr().out.splitlines() if line.endswith("× |")]
    assert rows == ["| attention, 256 tokens", "| decoding, 256 tokens"]
