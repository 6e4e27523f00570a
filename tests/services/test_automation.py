"""The workflows and scripts pass their linters, and the hook works under pre-commit."""

import subprocess

import yaml
from support import REPOSITORY, with_our_programs, write


def test_workflows_pass_actionlint():
    workflows = sorted((REPOSITORY / ".github/workflows").iterdir())
    subprocess.run(["actionlint", *workflows], cwd=REPOSITORY, check=True)


def test_scripts_pass_shellcheck():
    scripts = [".ci/run", "examples/index.sbatch", "rust/fuzz/run", "tests/installed/run"]
    scripts += ["tests/services/confined", "tests/services/install-programs"]
    subprocess.run(["shellcheck", *scripts], cwd=REPOSITORY, check=True)
    for step in yaml.safe_load((REPOSITORY / "action.yml").read_text())["runs"]["steps"]:
        subprocess.run(["shellcheck", "--shell=bash", "-"], input=step["run"].encode(), check=True)


def test_the_hook(cli):
    def run(*command):
        return subprocess.run(command, env=with_our_programs(), capture_output=True, text=True)

    hooks = REPOSITORY / ".pre-commit-hooks.yaml"
    assert run("pre-commit", "validate-manifest", hooks).returncode == 0
    # With no network, it must use the shardflow that is installed.
    (hook,) = yaml.safe_load(hooks.read_text())
    hook |= {"language": "system", "args": ["m.json", "d"]}
    write(".pre-commit-config.yaml", yaml.dump({"repos": [{"repo": "local", "hooks": [hook]}]}))
    write("d/a.jsonl")
    cli("index", "d", "-o", "m.json")
    run("git", "init")
    run("git", "add", ".pre-commit-config.yaml")
    assert run("pre-commit", "run").returncode == 0
    write("d/b.jsonl")
    drifted = run("pre-commit", "run")
    assert (drifted.returncode, "d/b.jsonl" in drifted.stdout) == (1, True)
