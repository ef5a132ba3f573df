import json
import random
import subprocess
import time

import psutil
import pytest

import fishbench
from fishbench.cli.main import main
from fishbench.sweeps.cluster import shares
from fishbench.sweeps.plan import expand
from support.commands import BENCH, flags, leaderboard
from support.datasets import noise_folder


@pytest.fixture
def plan(small, tmp_path):
    settings = {key: value if isinstance(value, int) else str(value) for key, value in small.items()}
    settings |= {"models": ["yolov8n"], "fractions": [0, 0.4], "weights": "none", "device": "cpu"}
    (tmp_path / "plan.toml").write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items()))
    return tmp_path / "plan.toml"


def test_the_presets_are_the_studys_grids():
    assert [len(expand(name, {})) for name in ("e1", "E2", "e3")] == [6 * 18, 18, 4 * 18]
    assert {(run["model"], run["batch"], run["lr"]) for run in expand("e2", {})} == {("yolov8l-seg", 16, 0.01)}
    assert {run["update"] for run in expand("e3", {})} == {"bias"}
    narrowed = expand("e1", {"model": "yolov8n", "fractions": [0.3], "sources": ["coco+voc"], "seeds": [0, 1]})
    assert [(run["ood_source"], run["seed"]) for run in narrowed] == [(["coco", "voc"], 0), (["coco", "voc"], 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models = [", "not valid TOML"),
        ("epochs = 3", "names no model"),
        ('models = ["a"]\nepoch = 3', "Did you mean epochs"),
        ('models = ["a"]\nfractions = [10, 30]', "write --ood 0.1"),
        ('models = ["a"]\nepochs = "many"', "--epochs must be"),
        ("models = [3]", "--model must be text"),
        ('models = ["a"]\ndata = 3', "a name or a path"),
        ('models = ["a"]\nweights = ["none", "backbone"]', "a name or a path"),
        ('models = ["a"]\nseeds = []', "seeds is empty"),
        ('models = ["a"]\nseeds = [1]\nseed = 2', "repeats"),
        ('[sweep]\nmodels = ["a"]', "is flat"),
        (f'models = ["a"]\nseeds = {list(range(200))}\nfractions = {[0.1] * 200}', "limit of 10,000"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(text, message, tmp_path, capsys):
    (tmp_path / "plan.toml").write_text(text)
    assert main(["sweep", str(tmp_path / "plan.toml")]) == 2
    error = capsys.readouterr().err
    assert message in error and "plan.toml" in error and error.count("\n") == 1


def test_a_file_saved_on_windows_means_the_same(tmp_path):
    (tmp_path / "a.toml").write_text('models = ["yolov8n"]\nood_pick = "hard"\n')
    (tmp_path / "b.toml").write_bytes(b'\xef\xbb\xbf\r\nModels = "yolov8n"\r\nood-pick = "hard"\r\n')
    assert expand(tmp_path / "a.toml", {}) == expand(tmp_path / "b.toml", {})


def test_a_dry_run_lists_equal_runs_once_and_finds_what_is_missing(plan, small, tmp_path, capsys):
    few, results = noise_folder(tmp_path / "few", 1), tmp_path / "results"
    command = ["sweep", str(plan), str(plan), "--dry-run", "--json", "--results", str(results)]
    assert main([*command, "--sources", str(small["ood_source"]), str(few), "--seeds", "0,1"]) == 2
    listed = json.loads(capsys.readouterr().out)
    assert sorted(run["status"] for run in listed["runs"]) == ["new"] * 4 + ["refused"] * 2
    assert all("Too few OOD images" in run["error"] for run in listed["failures"])
    assert main([*command, "--weights", "pretrained"]) == 2
    assert "Cannot download" in capsys.readouterr().out
    assert main(command) == 0 and not results.exists()


def test_it_goes_on_past_failures_names_them_and_exits_1(plan, tmp_path, capsys):
    (tmp_path / "wild.toml").write_text(plan.read_text().replace("epochs = 1", "epochs = 3\nlr = 1e30"))
    command = ["sweep", str(tmp_path / "wild.toml"), str(plan), "--models", "yolov8n", "nonesuch", "--ood", "0"]
    assert main([*command, "--results", str(tmp_path)]) == 1
    output = capsys.readouterr()
    assert "2 of 3 runs failed" in output.out and "diverged" in output.out and "Unknown model" in output.out
    assert "left." in output.err
    assert sorted(row["status"] for row in leaderboard(tmp_path)) == ["done", "failed"]


def test_branches_share_one_trunk_and_are_marked(trained):
    options = {key: value for key, value in trained.options.items() if key != "model"}
    (file := trained.results / "plan.toml").write_text('models = ["yolov8n"]\nfractions = [0.25, 0.5, 0]')
    listed = fishbench.sweep(file, dry_run=True, branch=True, **options)["runs"]
    assert [run["status"] for run in listed] == ["new", "new", "done"]
    *branches, trunk = fishbench.sweep(file, branch=True, **options)["runs"]
    assert trunk == trained.rows[0] and not trunk["branch"]
    for row, planned in zip(branches, listed, strict=False):
        assert (row["run"], row["branch"], row["epochs"], row["epochs_trained"]) == (planned["run"], True, 15, 2)
        assert row["trunk"] == trunk["run"] and row["map50"] > trunk["map50"] - 0.15
    summary = fishbench.leaderboard(results=trained.results)["summary"]
    assert sorted((row["ood"], row["branch"]) for row in summary) == [(0, 0), (0.25, 0), (0.25, 1), (0.5, 1)]


def test_a_branch_trains_its_trunk_first_and_fails_with_it(small, tmp_path):
    options = small | {"weights": "none", "ood": 0.4, "branch": True, "results": tmp_path}
    fishbench.run("yolov8n", **options)
    assert sorted((row["ood"], row["branch"]) for row in leaderboard(tmp_path)) == [("0", "false"), ("0.4", "true")]
    with pytest.raises(fishbench.RunFailed, match=r"Its trunk .*-ood0-.* diverged") as caught:
        fishbench.run("yolov8n", **options | {"lr": 1e30, "epochs": 3})
    assert (caught.value.row["ood"], caught.value.row["map"]) == (0.4, None)
    assert sorted(row["status"] for row in leaderboard(tmp_path)) == ["done", "done", "failed", "failed"]


def test_every_run_is_tested_on_the_same_part_of_every_folder(plan, small, tmp_path):
    sources = [small["ood_source"], noise_folder(tmp_path / "other", 30)]
    runs = fishbench.sweep(plan, sources=sources, ood_test=sources, results=tmp_path / "results")["runs"]
    assert len(runs) == 3 and len({(run["images_clutter"], run["images_other"]) for run in runs}) == 1


def test_one_run_is_tested_on_what_each_plan_asks(plan, small, tmp_path):
    own = noise_folder(tmp_path / "own", 5)
    (tmp_path / "b.toml").write_text(
        plan.read_text().replace(f'ood_test = "{small["ood_test"]}"', f'ood_test = "{own}"')
    )
    [row] = fishbench.sweep([plan, tmp_path / "b.toml"], ood=0, results=tmp_path / "results")["runs"]
    assert row["images_own"] == 5 and row["images_clutter"]
    assert not fishbench.sweep(plan, device="cuda:7", address="127.0.0.1:1", dry_run=True, results=own.parent)[
        "failures"
    ]


def _same_as_left_alone(plan, results, tmp_path):
    fishbench.sweep(plan, epochs=6, seeds=[0, 1], results=tmp_path / "alone")
    ours, theirs = (
        [row | {"train_seconds": 0, "device": 0} for row in leaderboard(each)] for each in (results, tmp_path / "alone")
    )
    assert ours == theirs and [row["status"] for row in ours] == ["done"] * 4
    assert len(list((results / "runs").iterdir())) == 4 and not list(results.rglob("resume"))


def test_a_sweep_killed_at_random_moments_loses_and_doubles_nothing(plan, tmp_path):
    command = [*BENCH, "sweep", plan, "--seeds", "0", "1", *flags({"epochs": 6, "results": tmp_path / "killed"})]
    rng = random.Random(0)
    for cue in (b"epoch 2", b"epoch 6", b"Predicting", b"epoch 4"):
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            next(line for line in process.stderr if line.startswith(cue))
            time.sleep(rng.uniform(0, 0.15))
            process.kill()
    subprocess.run(command, check=True, capture_output=True)
    _same_as_left_alone(plan, tmp_path / "killed", tmp_path)


def test_on_ray_a_killed_worker_is_resumed_and_nothing_leaves_loopback(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_THREADS", "1")
    results = tmp_path / "ray"
    command = [*BENCH, "sweep", plan, "--seeds", "0", "1", *flags({"epochs": 6, "results": results, "workers": 2})]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not list(results.glob("runs/*/resume/state.pt")):
            assert process.poll() is None
            time.sleep(0.02)
        family = psutil.Process(process.pid).children(recursive=True)
        family = [each for each in family if each.status() != psutil.STATUS_ZOMBIE]
        workers = [each for each in family if each.name().startswith("ray::_in_place")]
        listening = {c.laddr.ip for each in family for c in each.net_connections() if c.status == psutil.CONN_LISTEN}
        has_dashboard = any("dashboard.py" in " ".join(each.cmdline()) for each in family)
        for worker in workers:
            worker.kill()
    assert workers and process.returncode == 0
    assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"} and not has_dashboard
    _same_as_left_alone(plan, results, tmp_path)


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([{"CPU": 2}], 2, (2, 1, 0)),
        ([{"CPU": 2}], 4, (4, 0.5, 0)),
        ([{"CPU": 16, "GPU": 4}], None, (4, 4, 1)),
        ([{"CPU": 16, "GPU": 4}], 2, (2, 8, 1)),
        ([{"CPU": 16, "GPU": 1}], 3, (3, 5, 0.3333)),
        ([{"CPU": 2}, {"CPU": 8, "GPU": 1}, {"CPU": 32, "GPU": 2}], 6, (6, 4, 0.5)),
    ],
)
def test_workers_share_gpus_and_cores(nodes, workers, expected):
    assert shares(nodes, workers) == expected
