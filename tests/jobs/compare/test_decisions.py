import json

from byheart.jobs.compare.suites.dilemmas import dilemmas


def test_prompts_follow_their_seed_and_hold_the_values_to_copy():
    first, again, other = (list(dilemmas(3000, 4, seed, len)) for seed in "aab")
    assert [d.task for d in first] == ["tools", "JSON", "code"]
    for ours, same, different in zip(first, again, other, strict=True):
        assert ours.choices[0].messages == same.choices[0].messages != different.choices[0].messages
        for copy in ours.copies:
            shown = copy.request.messages[0]["content"] + json.dumps([vars(tool) for tool in copy.request.tools])
            assert copy.value.strip() in shown and 2000 < len(shown) < 3300


def test_coarser_pages_move_decisions_further(run):
    result = run("compare", "decisions", "-c", 900, "-n", 3, "--pages", "k8v8", "--pages", "k3v3", "--json")
    assert result.status == 0, result.err
    rows = {(row["task"], row["pages"]): row["measures"] for row in result.json["rows"]}
    assert len(rows) == 6
    for task in ("tools", "JSON", "code"):
        fine, coarse = rows[task, "k8v8"], rows[task, "k3v3"]
        assert coarse["kl"]["n"] == 3 and coarse["bits"]["value"] < fine["bits"]["value"]
        for measure in ("kl", "kl_copied"):
            assert coarse[measure]["value"] > 10 * fine[measure]["value"]
